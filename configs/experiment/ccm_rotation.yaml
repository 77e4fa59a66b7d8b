# @package _global_
# Setia, sections 2.4 and 4: summed rings, and a matrix without angles.
defaults:
  - override /method: ccm

name: ccm_rotation
ccm:
  rotation_invariant: true
