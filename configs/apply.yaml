# The config of the commands that load a MODEL. The defaults are those of RunSettings, in workflows/job.py.
defaults:
  - ccm_gpu_run
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  run:
    dir: ${oc.env:CCM_GPU_HYDRA_DIR}
  sweep:
    dir: ${oc.env:CCM_GPU_HYDRA_DIR}
  output_subdir: null
