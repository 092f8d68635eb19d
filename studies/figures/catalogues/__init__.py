"""Figures of one catalogue. `overview.py` selects the figure for its coordinates."""
