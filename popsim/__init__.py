"""Simulate, read and resample catalogues. Start at `catalogue.py`."""
