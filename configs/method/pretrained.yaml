# @package _global_
# A frozen network alone: the peer of the fusions.
defaults:
  - /ccm_gpu_cue/pretrained

name: pretrained
svm:
  centred: true
