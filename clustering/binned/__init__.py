"""From a binned density to clusters. Start at `clusters.py`."""
