# @package _global_
# NCTU's run 5: the coherence moment.
defaults:
  - /cue/nctu

name: nctu5
nctu:
  features: [coherence]
