# @package _global_
# Setia's table 2, third row.
defaults:
  - override /method: ccm

name: ccm_15_clusters
ccm:
  n_clusters: 15
