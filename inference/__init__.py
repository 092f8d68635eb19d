"""Fit densities and named parameters to catalogues."""
