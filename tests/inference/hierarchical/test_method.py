"""Complete fits. They share two compiled models, since each is slow to compile."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import popstudy
from popstudy.inference.hierarchical import problem
from popstudy.inference.hierarchical.fit import SAMPLER_SCHEDULE
from popstudy.inference.hierarchical.method import fit_hierarchical
from popstudy.popsim.catalogue import Catalogue, Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.mass_models import tabulate_mass_distribution
from popstudy.popsim.gw.mergers import simulate_mergers
from popstudy.popsim.gw.parameters import MASS_MODEL_PARAMETERS

DEFAULTS = {
    name: parameter.value for name, parameter in MASS_MODEL_PARAMETERS["power-law-peak"].items()
} | {"kappa": 2.9}


def compute_normal(x, *, mu="uniform(-5, 5)", sd="loguniform(0.001, 10)"):
    return -(((x - mu) / sd) ** 2) / 2


def fit(catalogue, **options):
    return fit_hierarchical(catalogue, np.random.default_rng(0), **options)


def assert_matches(estimates, compute_log_likelihood):
    """Compare with the posterior on a grid, to 3.5 Monte Carlo errors."""
    mu, sd = np.ix_(np.linspace(-1.5, 2.5, 161), np.geomspace(0.3, 3, 161))
    posterior = np.exp(compute_log_likelihood(mu[..., None], sd[..., None]).sum(axis=-1))
    posterior /= posterior.sum()
    assert estimates.converged
    for name, values in {"mu": mu, "sd": sd}.items():
        mean = (posterior * values).sum()
        width = (posterior * (values - mean) ** 2).sum() ** 0.5
        error = 3.5 * width / estimates.diagnostics["ess"] ** 0.5
        assert estimates.draws[name].mean() == pytest.approx(mean, abs=error)
        assert estimates.draws[name].std() == pytest.approx(width, abs=error)


@pytest.fixture(scope="module")
def true_values():
    return np.random.default_rng(1).normal(0.5, 1, 150)


def test_fit_hierarchical_deconvolves_errors(true_values):
    errors = np.random.default_rng(2).uniform(0.3, 1, len(true_values))
    observed = np.random.default_rng(3).normal(true_values, errors)
    estimates = fit(Catalogue(points=observed, errors=errors), population=compute_normal)
    assert_matches(estimates, lambda mu, sd: stats.norm.logpdf(observed, mu, np.hypot(sd, errors)))
    assert set(estimates.draws) == {"mu", "sd"}


def test_fit_hierarchical_uses_censored_likelihood(true_values):
    censored = true_values < 0.5
    observed = np.where(censored, 0.5, true_values)
    estimates = fit(
        Catalogue(points=observed, limits=censored.astype(int)), population=compute_normal
    )

    def compute_log_likelihood(mu, sd):
        return np.where(
            censored, stats.norm.logcdf(0.5, mu, sd), stats.norm.logpdf(observed, mu, sd)
        )

    assert_matches(estimates, compute_log_likelihood)


def test_fit_hierarchical_corrects_selection(true_values):
    rng, injected = np.random.default_rng(4), np.linspace(-8, 10, 5000)
    observed = true_values[rng.random(len(true_values)) < stats.norm.cdf(true_values)]
    log_weights = stats.norm.logcdf(injected) + np.log(18 / 5000)
    selection = Selection(
        points=injected[:, None], log_weights=log_weights, generated=5000, rate_unit="stars"
    )
    estimates = fit(Catalogue(points=observed, selection=selection), population=compute_normal)

    def compute_log_likelihood(mu, sd):
        return stats.norm.logpdf(observed, mu, sd) - stats.norm.logcdf(mu / np.hypot(1, sd))

    assert_matches(estimates, compute_log_likelihood)
    detected = stats.norm.cdf(estimates.draws["mu"] / np.hypot(1, estimates.draws["sd"]))
    assert (
        stats.kstest(estimates.draws["rate"] * detected, stats.gamma(len(observed)).cdf).pvalue
        > 0.001
    )


def test_parametric_density_draws_and_tabulates_population(true_values):
    density = fit(Catalogue(points=true_values), population=compute_normal, mu=0.4, sd=1.1).density
    drawn = density.draw(5000, np.random.default_rng(0))
    assert stats.kstest(drawn.points[:, 0], stats.norm(0.4, 1.1).cdf).pvalue > 0.001
    table = density.to_rate_table(["x1"])
    fractions = (table.rates / table.rates.sum(axis=1, keepdims=True)).mean(axis=0)
    assert fractions == pytest.approx(
        np.diff(stats.norm.cdf(table.grid.edges[0], 0.4, 1.1)), abs=2e-5
    )


def test_fit_hierarchical_rejects_improper_density(true_values):
    with pytest.raises(InputError, match=r"ranges=\{x1="):
        fit(Catalogue(points=true_values), population=compute_normal, mu=0, sd=1e4)


@pytest.mark.parametrize(
    ("sd", "counts", "expected_note"),
    [(0.01, (24, 1024), None), (0.004, (24,), "nodes per axis")],
)
def test_fit_hierarchical_resolves_or_reports_narrow_peak(monkeypatch, sd, counts, expected_note):
    monkeypatch.setitem(problem.NODE_COUNTS, 1, counts)
    monkeypatch.setattr(
        "popstudy.inference.hierarchical.fit.SAMPLER_SCHEDULE", SAMPLER_SCHEDULE[:1]
    )
    observed = np.random.default_rng(5).normal(0.5, 0.1, 100)
    catalogue = Catalogue(points=observed, errors=np.full(100, 0.1))
    estimates = fit(catalogue, population=compute_normal, sd=sd, ranges={"x1": (-5, 5)}, draws=400)
    if expected_note:
        assert not estimates.converged and any(expected_note in note for note in estimates.notes)
    else:
        assert estimates.converged and estimates.diagnostics["nodes"] > 1000
        assert estimates.draws["mu"].std() == pytest.approx(0.01, rel=0.25)


def test_fit_hierarchical_resolves_or_reports_sample_noise(monkeypatch):
    monkeypatch.setitem(problem.NODE_COUNTS, 1, (1024,))
    monkeypatch.setattr(
        "popstudy.inference.hierarchical.fit.SAMPLER_SCHEDULE", SAMPLER_SCHEDULE[:1]
    )
    monkeypatch.setattr("popstudy.inference.hierarchical.problem.MAX_SAMPLES", 200)
    observed = np.random.default_rng(5).normal(0.5, 0.1, 40)
    catalogue = Catalogue(points=observed, errors=np.full(40, 0.1))
    estimates = fit(
        catalogue, population=compute_normal, sd=0.002, ranges={"x1": (-5, 5)}, draws=200
    )
    if estimates.converged:
        assert estimates.draws["mu"].std() == pytest.approx(0.1 / 40**0.5, rel=0.25)
    else:
        assert estimates.notes


@pytest.fixture(scope="module")
def mock():
    return simulate_mergers(np.random.default_rng(7), size=100, samples=300)


def test_fit_recovers_merger_parameters_and_round_trips(mock, tmp_path):
    fitted = popstudy.fit(mock, method="hierarchical", options={"draws": 400}, out=tmp_path)
    estimates = fitted.clustering.estimates
    assert estimates.converged and set(estimates.draws) == {*DEFAULTS, "rate"} - {"m_max"}
    for name, draws in estimates.draws.items():
        assert abs(draws.mean() - mock.truth.parameters[name]) < 3.5 * draws.std(), name
    opened = popstudy.open_fit(tmp_path)
    assert opened.rate("m1 > 45") == pytest.approx(fitted.rate("m1 > 45"))
    assert np.median(opened.rate("m1 > 0")) == pytest.approx(
        np.median(estimates.draws["rate"]), rel=0.05
    )


def test_fit_hierarchical_with_fixed_parameters_returns_population(mock):
    estimates = fit(mock, **DEFAULTS)
    assert set(estimates.draws) == {"rate"}
    density = tabulate_mass_distribution().compute_density(*mock.selection.points.T)
    exposure = density @ np.exp(mock.selection.log_weights)
    assert stats.kstest(estimates.draws["rate"] * exposure, stats.gamma(100).cdf).pvalue > 0.001
    drawn = estimates.density.draw(2000, np.random.default_rng(0)).points
    real = simulate_mergers(
        np.random.default_rng(8), size=2000, samples=10, injections=1000
    ).truth.points
    assert min(stats.ks_2samp(drawn, real).pvalue) > 0.001
    table = estimates.density.to_rate_table(["redshift"])
    by_redshift = table.rates[0].reshape(-1, table.grid.shape[-1]).sum(axis=0)
    redshifts = np.unique(table.grid.centres[:, -1])
    expected = estimates.draws["rate"][0] * ((1 + redshifts) / 1.2) ** 2.9
    assert by_redshift == pytest.approx(expected, rel=0.03)


def test_fit_hierarchical_rejects_events_below_m_min(mock):
    with pytest.raises(InputError, match="of the 100 objects"):
        fit(mock, **DEFAULTS | {"m_min": 15})


def test_fit_hierarchical_rejects_too_few_injections(mock):
    sparse_selection = simulate_mergers(
        np.random.default_rng(7), size=100, samples=10, injections=1000
    ).selection
    with pytest.raises(InputError, match=r"over 400 .*`injections`"):
        fit(replace(mock, selection=sparse_selection), **DEFAULTS)


def test_fit_matches_reference_posterior_on_gwtc3(data):
    fitted = popstudy.fit(
        data / "gw/gwtc3_bbh_69events.nc",
        injections=data / "gw/GWTC3_injections.h5",
        method="hierarchical",
    )
    summary = fitted.to_json()["parameters"]
    for row in pd.read_csv(data / "reference/power_law_peak_posterior.csv").itertuples():
        assert summary[row.parameter]["median"] == pytest.approx(row.median, abs=0.3 * row.sd)
