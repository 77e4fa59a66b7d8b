"""The classifier: splits, tuning, calibration and the model file."""
