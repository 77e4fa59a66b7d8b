# The config of the commands that train. The defaults are those of Method, in classifier/method.py, and of each cue.
defaults:
  - apply
  - ccm_gpu_method
  - _self_
  - method: fusion
  - experiment: null
