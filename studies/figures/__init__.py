"""Plots. Each takes the axes to draw on, and returns them."""
