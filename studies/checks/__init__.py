"""Evaluate a study's checks on its trials. Start at `evaluation.py`."""
