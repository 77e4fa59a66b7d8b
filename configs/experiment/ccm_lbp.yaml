# @package _global_
# Setia, section 2.2: the step function of local binary patterns.
defaults:
  - override /method: ccm

name: ccm_lbp
ccm:
  epsilon: 0
