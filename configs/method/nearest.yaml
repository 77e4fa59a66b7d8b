# @package _global_
# Both papers' baseline: the nearest 32x32 image.
defaults:
  - /cue/thumbnail

name: nearest
svm:
  solver: nearest
thumbnail:
  side: 32
