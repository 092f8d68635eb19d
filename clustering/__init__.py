"""Divide points or a fitted density into clusters. The built-in methods are in `methods`."""
