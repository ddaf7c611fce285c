"""Fit the normalisers to a posterior, and check them there."""
