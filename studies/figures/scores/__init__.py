"""Figures of the scores of a run. `selection.py` selects the scores that a figure shows."""
