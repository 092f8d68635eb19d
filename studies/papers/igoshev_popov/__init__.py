"""Igoshev & Popov 2013. Start at `reproduce.py`."""
