"""Test whether the structure in a catalogue is real. Start at `command.py`."""
