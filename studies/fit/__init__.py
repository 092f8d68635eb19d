"""Apply one method to one catalogue. Start at `command.py`."""
