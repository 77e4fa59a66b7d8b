# @package _global_
# Setia, section 4: difference-of-Gaussian points, whose scales stretch the rings and shrink the distances.
defaults:
  - override /method: ccm

name: ccm_scale
ccm:
  detector: dog
