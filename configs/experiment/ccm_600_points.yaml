# @package _global_
# Setia's table 2, second row.
defaults:
  - override /method: ccm

name: ccm_600_points
ccm:
  n_points: 600
