"""A term's log Zhat in a model, its error, and how to lower it."""
