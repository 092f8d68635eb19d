"""Property-based tests of a method. Start at `contract.py`."""
