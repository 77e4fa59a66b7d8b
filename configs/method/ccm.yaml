# @package _global_
# Setia et al. (2006): cluster co-occurrence matrices of relational features.
defaults:
  - /cue/ccm

name: ccm
ccm: # the paper's values; docs/configuration.md has the keys of its variants
  n_points: 1000 # salient points an image
  wavelet: haar
  levels: 6
  epsilon: 0.05 # the half-width of the ramp that compares two grey values
  rings: [[0.0, 5.0, 0.0], [3.0, 6.0, 90.0], [2.0, 3.0, 180.0]] # r1 and r2 in pixels, and the phase in degrees
  n_directions: 12 # on each ring
  n_clusters: 20 # words
  n_samples: 18000 # descriptors that k-means sees
  max_distance: 150.0 # pixels between the points of a pair
  n_distances: 10
  n_angles: 4
