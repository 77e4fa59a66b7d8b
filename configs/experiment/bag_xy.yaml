# @package _global_
# The bag of words with (x, y) appended to each descriptor (Setia, section 2.4), which needs more words.
defaults:
  - override /method: ccm

name: bag_xy
ccm:
  summary: bag
  position_weight: 2
  n_clusters: 400
