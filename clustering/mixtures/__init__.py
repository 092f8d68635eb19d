"""From a fitted Gaussian mixture to clusters. Start at `clusters.py`."""
