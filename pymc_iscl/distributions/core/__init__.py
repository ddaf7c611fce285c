"""What every distribution shares: the random variable, and reading data."""
