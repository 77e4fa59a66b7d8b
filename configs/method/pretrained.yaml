# @package _global_
# A frozen network alone: the peer of the fusions.
defaults:
  - /cue/pretrained

name: pretrained
svm:
  centred: true
