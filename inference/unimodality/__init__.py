"""Tests of whether a catalogue has more than one population. Start at `methods.py`."""
