"""Posterior draws."""
