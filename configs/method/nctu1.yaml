# @package _global_
# NCTU's run 1: the 8x8 facade.
defaults:
  - /cue/nctu

name: nctu1
nctu:
  features: [facade]
