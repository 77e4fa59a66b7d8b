# @package _global_
# Setia, section 2.1: all points above a saliency, in place of a fixed number.
defaults:
  - override /method: ccm

name: ccm_threshold
ccm:
  min_saliency: 0.5
  n_points: 3000
