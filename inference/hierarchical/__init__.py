"""Fit a parametric population to a catalogue, with its errors and selection. Start at `method.py`.

`populations` evaluates the density at `nodes`, `observations` groups the samples and injections,
and `likelihood` combines the two. `model` samples the posterior, and `accuracy` checks it.
"""
