"""A piecewise-constant density with a Gaussian-process prior on its logarithm.

Start at `posterior.py`. `pseudo_observations` approximates the likelihood, `whitening` uses that to
reparametrise the posterior, and `model` samples it.
"""
