# @package _global_
# Setia et al. (2006): cluster co-occurrence matrices of relational features.
defaults:
  - /cue/ccm

name: ccm
