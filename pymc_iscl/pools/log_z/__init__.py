"""log Zhat on a pool, as a function of arrays and as a graph."""
