"""The densities from which contrastive costs draw their points."""
