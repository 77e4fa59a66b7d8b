# @package _global_
# NCTU's run 2: all 324 features.
defaults:
  - /cue/nctu

name: nctu2
nctu:
  features: [facade, histogram, coherence, correlogram, gabor]
  coherence_classes: 8
