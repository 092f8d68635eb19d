"""Rate curves, for binned and parametric fits alike. Start at `curves.py`."""
