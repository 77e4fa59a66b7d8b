# @package _global_
# The plain bag of words, with the same 20 words.
defaults:
  - override /method: ccm

name: bag
ccm:
  summary: bag
