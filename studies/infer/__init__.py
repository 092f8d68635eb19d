"""Simulation-based inference of a source's options from a catalogue. Start at `command.py`."""
