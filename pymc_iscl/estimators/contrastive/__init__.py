"""Costs that tell the data from noise."""
