"""Estimating equations that are solved by simulation."""
