# @package _global_
# A frozen network alone: the peer of the fusions.
defaults:
  - /cue/pretrained

name: pretrained
svm:
  centred: true
pretrained: # its size and normalisation are the network's own
  backbone: facebook/dinov2-small
  patch_words: 0
