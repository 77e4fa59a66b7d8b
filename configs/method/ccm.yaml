# @package _global_
# Setia et al. (2006): cluster co-occurrence matrices of relational features.
defaults:
  - /ccm_gpu_cue/ccm

name: ccm
