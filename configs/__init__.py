"""Hydra configs, shipped as `ccm_gpu.configs`."""
