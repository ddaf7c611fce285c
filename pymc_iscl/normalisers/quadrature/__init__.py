"""The normaliser whose pool follows a rule, or is given."""
