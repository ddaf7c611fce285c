"""A model's estimation costs, and their minima."""
