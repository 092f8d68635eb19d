"""The sparse likelihood that the binned and hierarchical models share. Start at `reduction.py`."""
