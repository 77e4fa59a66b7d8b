# @package _global_
# Setia, section 4: two virtual samples an image, with its rings shifted by one step.
defaults:
  - override /method: ccm

name: ccm_virtual
ccm:
  virtual_shifts: [-1, 1]
