"""Load built-in and user-defined sources and methods. Start at `plugin.py`."""
