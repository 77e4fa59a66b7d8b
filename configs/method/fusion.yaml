# @package _global_
# The most accurate method that needs no download. Inner cross-validation weighs the cues.
defaults:
  - /cue/steered
  - /cue/texture
  - /cue/upright
  - /cue/relational
  - /cue/layout
  - /cue/ccm

name: fusion
undo_poses: true # turned and inverted images get the label of upright ones
svm:
  centred: true
steered: # gradient descriptors, each turned to its own direction
  crop: true # to the exposed field
  sides: [180, 128, 92, 64] # the scales, in pixels
  n_pairs: 96 # mirror pairs of words
  n_components: 48 # of a descriptor
  thinning: 1 # a descriptor is taken at one in so many places of the grid
texture: # the same without their positions, on evened grey levels
  crop: true
  sides: [180, 128, 92, 64]
  n_pairs: 96
  n_components: 48
  thinning: 2
upright: # gradient descriptors as they lie
  crop: true
  sides: [180, 128, 92, 64]
  n_pairs: 48
  n_components: 48
  thinning: 4
relational: # Setia's relational features on a dense grid
  crop: true
  sides: [128, 64]
  n_pairs: 32
  n_components: 24
  thinning: 3
  epsilon: 0.1
layout: # a coarse grid of gradient directions
  n_cells: 8
# The cue ccm has the values that ccm.yaml shows.
