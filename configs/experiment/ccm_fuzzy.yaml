# @package _global_
# Setia, section 2.4: the fuzzy accumulator.
defaults:
  - override /method: ccm

name: ccm_fuzzy
ccm:
  fuzzy: true
