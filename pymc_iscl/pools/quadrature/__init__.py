"""Pools from a rule: lattices, Sobol points, windows of counts and enumeration."""
