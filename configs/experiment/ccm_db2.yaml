# @package _global_
# Salient points from the 4-tap Daubechies wavelet, which Loupias and Sebe also used.
defaults:
  - override /method: ccm

name: ccm_db2
ccm:
  wavelet: db2
