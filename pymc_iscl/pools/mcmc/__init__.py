"""Pools from Markov chains."""
