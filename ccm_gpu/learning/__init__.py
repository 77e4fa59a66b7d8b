"""From encoded images and their labels to heads that score: folds, the kernel mix, the solvers and calibration."""
