# What hydra/launcher=ray means here. workflows/cluster.py starts or joins Ray, and says what a job reserves.
defaults:
  - ray

ray:
  remote:
    num_cpus: ???
    num_gpus: ???
    runtime_env:
      env_vars:
        CCM_GPU_HYDRA_DIR: ${oc.env:CCM_GPU_HYDRA_DIR}
