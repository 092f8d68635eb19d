"""Compact-binary mergers: their coordinates and populations, and two mock sources.

`binaries` is a toy model with discrete classes, and `mergers` has a parametric population in an
expanding universe. Both use `detection`, `noise` and `catalogue`.
"""
