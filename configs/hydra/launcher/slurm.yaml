# Hydra's submitit launcher: one SLURM job array, with one GPU a job. launch.py puts its folder in RUN.
defaults:
  - submitit_slurm

name: ccm-gpu
gpus_per_node: 1
cpus_per_task: 8
mem_gb: 32
timeout_min: 240
