"""The normaliser whose pool comes from Markov chains."""
