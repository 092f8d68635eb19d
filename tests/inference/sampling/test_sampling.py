"""PyMC models and ArviZ data as results, against the closed forms of conjugate models."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from popstudy.inference.sampling import conversion
from popstudy.inference.sampling.backend import pm, pt, pytensor
from popstudy.inference.sampling.compilation import _ModelGraph, compile_model
from popstudy.inference.sampling.convergence import Trace, sample_until_converged
from popstudy.inference.sampling.conversion import RECOMPILED_NOTE, to_estimates
from popstudy.popsim.exceptions import InputError


@pytest.fixture(autouse=True)
def no_c_compiler():
    with pytensor.config.change_flags(cxx=""):
        yield


def estimate(result, seed=0, **options):
    return to_estimates(result, np.random.default_rng(seed), **options)


def assert_normal(estimates, name, mean, sd):
    """Compare to four Monte Carlo errors, at the fit's smallest effective sample size."""
    draws, error = estimates.draws[name], 4 / np.sqrt(estimates.diagnostics["ess"])
    assert estimates.converged
    assert (abs(draws.mean(axis=0) - mean) < error * sd).all()
    assert (abs(draws.std(axis=0) / sd - 1) < error).all()


def build_latent_model(values):
    """Return a model with one parameter per object, so that its size follows the data."""
    with pm.Model() as model:
        data = pm.Data("data", values)
        true = pm.Normal("true", 0, 1, shape=data.shape[0])
        pm.Deterministic("total", true.sum())
        pm.Normal("observed", true, 1, observed=data)
    return model


def build_constant_model(values):
    with pm.Model() as model:
        pm.Normal("observed", pm.Normal("mu", 0, 1), 1, observed=values)
    return model


def test_compile_model_is_shared_across_data_sizes():
    rng = np.random.default_rng(0)
    compiled = compile_model(build_latent_model(np.zeros(3)), swap_arrays=True)
    for size in (1, 5, 120):
        values = rng.normal(0, 2, size)
        model = build_latent_model(values)
        assert compile_model(model, swap_arrays=True).functions is compiled.functions
        result = estimate(model)
        assert_normal(result, "total", values.sum() / 2, np.sqrt(size / 2))
        assert ("true" in result.draws) == (size <= conversion.MAX_REPORTED_ENTRIES)
        assert result.notes == ()
    assert estimate(model, requested=["true"]).draws["true"].shape[1:] == (120,)


def test_sample_model_swaps_constant_arrays_and_notes_recompilation():
    rng = np.random.default_rng(1)
    for size, centre, notes in [(20, 0, ()), (20, 5, ()), (30, -5, (RECOMPILED_NOTE,))]:
        values = rng.normal(centre, 1, size)
        result = estimate(build_constant_model(values))
        assert_normal(result, "mu", values.sum() / (size + 1), (size + 1) ** -0.5)
        assert result.notes == notes


def test_with_data_sets_initial_point():
    compiled = compile_model(build_latent_model(np.zeros(3))).with_data(data=np.ones(7))
    assert compiled.sample(draws=5, tune=5, seed=0).posterior["true"].shape == (2, 5, 7)


def test_sample_model_depends_only_on_seed():
    first, repeated, other = (
        estimate(build_latent_model(np.ones(2)), s).draws["true"] for s in (1, 1, 2)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


class Shift(pytensor.graph.Op):
    """An operation that holds a number without declaring it."""

    __props__ = ()
    itypes = otypes = (pt.dscalar,)

    def __init__(self, by):
        self.by = by

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0] + self.by)


def build_model_with_number(location, number):
    with pm.Model() as model:
        get_number = {location: number}.get
        data = pm.Data("data", get_number("data", 1.0) * np.ones(5))
        bounded = pm.Truncated("mu", pm.Gamma.dist(2, 1), upper=get_number("bound", 9.0))
        mu = Shift(number)(bounded) if location == "operation" else bounded
        sigma = pm.HalfNormal("sigma", get_number("prior", 1.0), initval=get_number("start", 1.0))
        pm.Deterministic("scaled", get_number("deterministic", 4.0) * mu)
        pm.NormalMixture("mixed", [0.3, 0.7], pt.stack([mu, -mu]), sigma, observed=data)
        pm.CustomDist(
            "custom",
            mu,
            logp=lambda x, mu: -get_number("closure", 5.0) * (x - mu) ** 2,
            observed=1.0,
        )
    return model


@pytest.mark.parametrize(
    "location", ["data", "bound", "prior", "start", "deterministic", "closure", "operation"]
)
def test_model_graph_key_is_invariant_only_to_data(location):
    first, second = (
        _ModelGraph(build_model_with_number(location, x), None, True).key for x in (2.0, 3.0)
    )
    assert (first == second) == (location == "data")


def test_sample_model_matches_conjugate_posterior():
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=pm.Data("data", [3, 0, 4]))
    result = estimate(model)
    assert list(result.draws) == ["rate"]
    assert stats.kstest(result.draws["rate"][::5], stats.gamma(9, scale=1 / 4).cdf).pvalue > 0.001


def test_sample_model_rejects_unsampleable_models():
    with pm.Model() as discrete:
        pm.Bernoulli("member", 0.5)
    with pytest.raises(InputError, match="discrete variables member"):
        estimate(discrete)
    with pytest.raises(InputError, match="no free variable"):
        estimate(pm.Model())
    with pm.Model() as impossible:
        pm.Poisson("counts", pm.Gamma("rate", 2, 1), observed=pm.Data("data", [3, -1, 4]))
    with pytest.raises(InputError, match="not finite"):
        estimate(impossible)


def make_inference_data(draws, diverging=None):
    groups = {"posterior": xr.Dataset({"mu": (("chain", "draw"), draws)})}
    if diverging is not None:
        groups["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), diverging)})
    return xr.DataTree.from_dict(groups)


def test_to_estimates_assesses_inference_data_convergence():
    draws = np.random.default_rng(0).normal(size=(2, 500))
    assert np.array_equal(estimate(make_inference_data(draws)).draws["mu"], draws.ravel())
    assert estimate(make_inference_data(draws)).converged
    assert estimate(make_inference_data(draws[:1])).converged
    assert not estimate(make_inference_data(draws + np.array([[0], [1]]))).converged
    assert not estimate(make_inference_data(draws[:1].cumsum(axis=1))).converged
    assert not estimate(make_inference_data(draws, diverging=draws > 2)).converged
    assert not estimate(make_inference_data(np.where(draws > 2, np.nan, draws))).converged
    with pytest.raises(InputError, match="group `posterior`"):
        estimate(xr.DataTree())


def test_to_estimates_accepts_installed_arviz():
    with build_constant_model(np.ones(3)):
        data = pm.sample_prior_predictive(800, random_seed=0)
    with pytest.raises(InputError, match="group `posterior`"):
        estimate(data)
    data["posterior"] = data["prior"]
    assert_normal(estimate(data), "mu", 0, 1)


def test_to_estimates_ignores_other_results():
    assert estimate(np.zeros(3)) is None
    assert estimate(xr.DataArray([0, 1])) is None


def test_sample_until_converged_follows_schedule():
    calls = []

    def sample(draws, seed, offset):
        calls.append((draws, offset))
        values = np.random.default_rng(seed).normal([[0], [offset]], size=(2, draws))
        return Trace(posterior={"x": values[..., None]}, divergences=0)

    schedule = [(1, {"offset": 3}), (2, {"offset": 0}), (4, {"offset": 0})]
    trace, report = sample_until_converged(
        sample, lambda trace: trace.posterior["x"], schedule, draws=400, seed=0
    )
    assert calls == [(200, 3), (200, 3), (400, 0)]
    assert report.converged
    assert trace.posterior["x"].shape == (2, 400, 1)
