"""The normaliser whose cost is polynomial in the number of parameters."""
