"""Markov random fields on lattices and graphs."""
