"""The sampler of models with `SpikeAndSlab` priors."""
