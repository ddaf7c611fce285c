"""PyMC distributions whose normaliser is estimated."""
