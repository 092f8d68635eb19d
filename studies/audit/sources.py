"""The sources of an audit's trials. They are separate so that trials do not import the runner."""

from dataclasses import replace

import numpy as np

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.error_resampling import ResampledErrorModel
from popstudy.popsim.synthetic.gaussians import simulate_gaussians


def simulate_two_groups(
    rng: np.random.Generator, *, dimensions: int, case: list[float]
) -> Catalogue:
    """Simulate two Gaussian groups at a log-uniform separation, which is stored as a statistic.

    `case` starts with the size, the smaller group's fraction, and the separation's bounds in sigma.
    """
    size, fraction, min_sigmas, max_sigmas, *_ = case
    sigmas = float(np.exp(rng.uniform(np.log(min_sigmas), np.log(max_sigmas))))
    ratio = f"{1 - fraction}:{fraction}"
    mock = simulate_gaussians(
        rng, size=int(size), ratio=ratio, dimensions=dimensions, separation=sigmas
    )
    return replace(mock, statistics={"sigmas": sigmas})


def perturb_by_errors(catalogue: Catalogue, rng: np.random.Generator) -> Catalogue:
    """Displace every object by a draw from its error distribution."""
    assert catalogue.truth is not None
    truth, model = (
        replace(catalogue.truth, points=catalogue.points),
        ResampledErrorModel(donors=catalogue),
    )
    perturbed = model.observe_with_donors(np.arange(len(catalogue)), truth, rng)
    return replace(perturbed, columns=catalogue.columns)
