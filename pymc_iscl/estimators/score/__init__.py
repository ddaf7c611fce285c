"""Costs on the gradient of log phi in x."""
