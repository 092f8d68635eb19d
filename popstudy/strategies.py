"""Hypothesis strategies for testing your own methods."""

from popstudy.validation.properties.strategies import catalogues, mixtures, ratios

__all__ = ["catalogues", "mixtures", "ratios"]
