"""The code that drives a PyMC model."""
