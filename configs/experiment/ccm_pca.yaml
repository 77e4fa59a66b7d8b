# @package _global_
# Setia, section 4: principal components. They can be negative, so the intersection kernel does not apply.
defaults:
  - override /method: ccm

name: ccm_pca
ccm:
  reduce: pca
svm:
  kernel: rbf
