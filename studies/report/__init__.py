"""The report of a simulation study. Start at `study.py`, which lays out its sections."""
