"""log Zhat from simulated means and covariances, for exponential families of many parameters."""
