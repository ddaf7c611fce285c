"""Costs on the conditionals of sites or blocks."""
