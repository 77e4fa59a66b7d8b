# @package _global_
# Setia, section 4: feature selection by a wrapper.
defaults:
  - override /method: ccm

name: ccm_wrapper
ccm:
  reduce: wrapper
