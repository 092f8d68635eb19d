"""Kolmogorov-Smirnov tests in any dimension. Start at `statistic.py`."""
