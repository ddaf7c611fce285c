"""Step methods for latent and missing values."""
