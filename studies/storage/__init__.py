"""A campaign on disk: its journal, and the dataset built from it. Start at `journal.py`."""
