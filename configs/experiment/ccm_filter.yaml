# @package _global_
# Setia, section 4: feature selection by a filter.
defaults:
  - override /method: ccm

name: ccm_filter
ccm:
  reduce: filter
