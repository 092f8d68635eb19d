"""Validate and score results, with pure functions of arrays and datasets."""
