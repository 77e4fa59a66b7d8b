"""A method, the model that it trains, and the file and the estimator of that model."""
