"""Synthetic sources with no astrophysics, whose true structure is known exactly."""
