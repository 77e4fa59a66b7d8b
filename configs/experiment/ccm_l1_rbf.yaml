# @package _global_
# Setia, section 2.5: the general RBF kernel on the L1 distance.
defaults:
  - override /method: ccm

name: ccm_l1_rbf
svm:
  kernel: l1_rbf
