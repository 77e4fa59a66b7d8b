# @package _global_
# The most accurate method that needs no download. Inner cross-validation weighs the cues.
defaults:
  - /cue/steered
  - /cue/upright
  - /cue/relational
  - /cue/layout
  - /cue/ccm

name: fusion
svm:
  centred: true
