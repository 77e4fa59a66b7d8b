# @package _global_
# The cues of fusion, and a frozen network.
defaults:
  - fusion
  - /cue/pretrained

name: fusion_pretrained
pretrained:
  patch_words: 64
