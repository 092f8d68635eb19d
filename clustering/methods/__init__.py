"""The built-in clustering methods."""
