"""A PyMC model as functions of arrays."""
