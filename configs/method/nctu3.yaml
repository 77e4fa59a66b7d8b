# @package _global_
# NCTU's run 3: all 324 features, with a polynomial kernel.
defaults:
  - /cue/nctu

name: nctu3
svm:
  kernel: poly
nctu:
  features: [facade, histogram, coherence, correlogram, gabor]
