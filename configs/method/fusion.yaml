# @package _global_
# The most accurate method that needs no download. Inner cross-validation weighs the cues.
defaults:
  - /ccm_gpu_cue/steered
  - /ccm_gpu_cue/upright
  - /ccm_gpu_cue/relational
  - /ccm_gpu_cue/layout
  - /ccm_gpu_cue/ccm

name: fusion
svm:
  centred: true
