"""Draws from a term at given parameter values."""
