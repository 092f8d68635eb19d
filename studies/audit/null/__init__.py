"""`audit --null`: test a catalogue's bumps and dips against a model. Start at `command.py`."""
