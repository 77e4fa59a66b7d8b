# @package _global_
# NCTU's run 3: all 324 features, with a polynomial kernel.
defaults:
  - /ccm_gpu_cue/nctu

name: nctu3
svm:
  kernel: poly
