"""Markov chains for any energy, vectorised across chains."""
