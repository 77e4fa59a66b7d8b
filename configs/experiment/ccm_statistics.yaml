# @package _global_
# Setia, section 4: each sector's entropy, energy and maximum probability.
defaults:
  - override /method: ccm

name: ccm_statistics
ccm:
  summary: statistics
svm:
  kernel: rbf
