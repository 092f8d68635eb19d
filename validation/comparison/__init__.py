"""Compare two clusterings. Start at `matching.py`."""
