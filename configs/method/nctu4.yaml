# @package _global_
# NCTU's run 4: the facade and the fuzzy histogram layout.
defaults:
  - /cue/nctu

name: nctu4
nctu:
  features: [facade, histogram]
