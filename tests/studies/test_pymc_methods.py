"""A conjugate normal model has its closed-form scores, as a PyMC model and as inference data."""

import numpy as np
import pytest
from scipy.stats import norm

SIZE, MU, PRIOR_SD, REPLICATES = 4, 1.5, 1.0, 60
CODE = f"""
import xarray as xr

def simulate_normal(rng):
    truth = popstudy.Truth(parameters={{"mu": {MU}}})
    return popstudy.Catalogue(points=rng.normal({MU}, 1, {SIZE}), truth=truth)

def as_model(catalogue, rng):
    from popstudy.inference.sampling.backend import pm

    with pm.Model() as model:
        pm.Normal("observed", pm.Normal("mu", 0, {PRIOR_SD}), 1, observed=catalogue.points[:, 0])
    return model

def as_inference_data(catalogue, rng):
    precision = len(catalogue) + {PRIOR_SD} ** -2
    draws = rng.normal(catalogue.points.sum() / precision, precision**-0.5, (2, 500))
    return xr.DataTree.from_dict({{"posterior": xr.Dataset({{"mu": (("chain", "draw"), draws)}})}})
"""


def test_run_matches_the_closed_form_bias_width_and_coverage(project, run):
    project.write_code(CODE)
    methods = [
        {"name": f"{project.directory}/toy.py:{name}"} for name in ("as_model", "as_inference_data")
    ]
    catalogue = {"source": f"{project.directory}/toy.py:simulate_normal"}
    scores = run({"replicates": REPLICATES, "catalogue": catalogue, "method": methods}).scores

    precision = SIZE + PRIOR_SD**-2
    bias, scatter = MU * (SIZE / precision - 1), np.sqrt(SIZE) / precision
    half = norm.ppf(0.95) / np.sqrt(precision)
    coverage = np.ptp(norm(bias, scatter).cdf([-half, half]))
    expected = {
        "bias": pytest.approx(bias, abs=3 * scatter / np.sqrt(REPLICATES)),
        "coverage": pytest.approx(
            coverage, abs=3 * np.sqrt(coverage * (1 - coverage) / REPLICATES)
        ),
        # One width scatters by 4% at 500 effective draws, and quantiles of draws are 0.5% narrow.
        "interval_width": pytest.approx(2 * half, rel=0.005 + 3 * 0.04 / np.sqrt(REPLICATES)),
        "failure_rate": 0,
    }
    for measure, value in expected.items():
        assert scores.loc[scores["measure"] == measure, "value"].tolist() == [value, value], measure
