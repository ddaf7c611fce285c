"""Pools of weighted points, how they are filled, and log Zhat as a function of them."""
