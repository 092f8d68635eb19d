"""The sparse likelihood. Nothing here compiles a model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from popstudy.inference.hierarchical.accuracy import LikelihoodPair
from popstudy.inference.hierarchical.likelihood import compute_log_likelihood_gradient
from popstudy.inference.hierarchical.nodes import Nodes
from popstudy.inference.hierarchical.priors import Priors
from popstudy.inference.hierarchical.problem import build_problem
from popstudy.inference.sampling.backend import pt
from popstudy.popsim.catalogue import Catalogue, Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.mass_models import tabulate_mass_distribution
from popstudy.popsim.gw.mergers import simulate_mergers
from popstudy.popsim.gw.parameters import MASS_MODEL_PARAMETERS, Parameter
from popstudy.popsim.readers.source import read_catalogue

DEFAULTS = {
    name: parameter.value for name, parameter in MASS_MODEL_PARAMETERS["power-law-peak"].items()
} | {"kappa": 2.9}


def build_pair(catalogue, population="power-law-peak", ranges=None, **options):
    rng = np.random.default_rng(0)
    problem = build_problem(
        catalogue, population, options, rng, ranges=ranges or {}, correct_selection=True
    )
    return LikelihoodPair(problem, problem.grids[0], 2.9)


@pytest.fixture(scope="module")
def mock():
    return simulate_mergers(np.random.default_rng(3), size=40, samples=300, injections=30_000)


def test_likelihood_pair_matches_gwpopulation_on_gwtc3(data):
    real = read_catalogue(
        data / "gw/gwtc3_bbh_69events.nc", injections=data / "gw/GWTC3_injections.h5"
    )
    table = pd.read_csv(data / "reference/power_law_peak_likelihood.csv")
    baseline = build_pair(real)
    for name, value, expected in table.itertuples(index=False):
        changed = build_pair(real, m_max=value) if name == "m_max" else baseline
        for compute in (LikelihoodPair.compute_approximate, LikelihoodPair.compute_exact):
            change = compute(changed, DEFAULTS | {name: value}) - compute(baseline, DEFAULTS)
            assert change == pytest.approx(expected, abs=0.1), name


@pytest.mark.parametrize("change", [{}, {"kappa": 0.9}, {"kappa": 4.9}, {"alpha": 1, "beta": -1}])
def test_likelihood_pair_matches_direct_sum(mock, change):
    # A fit reduces the catalogue again if kappa is further than this from the reduction's.
    values = DEFAULTS | change
    density = tabulate_mass_distribution(
        **{k: v for k, v in values.items() if k != "kappa"}
    ).compute_density
    samples, injections = mock.samples, mock.selection

    def compute_weights(points, latent):
        return density(*points.T) * ((1 + latent["redshift"]) / 1.2) ** (values["kappa"] - 2.9)

    terms = compute_weights(samples.values, samples.latent) / np.exp(samples.log_prior)
    expected = np.log(np.bincount(samples.owners, terms) / 300).sum()
    expected -= 40 * np.log(
        compute_weights(injections.points, injections.latent) @ np.exp(injections.log_weights)
    )
    pair = build_pair(mock)
    assert pair.compute_exact(values) == pytest.approx(expected, abs=0.002)
    assert pair.compute_approximate(values) == pytest.approx(expected, abs=0.15)


def test_compute_log_likelihood_gradient_matches_finite_differences(mock):
    pair = build_pair(mock)
    factors = pair.problem.population.compute_factors(pair.nodes, DEFAULTS)
    step = 1e-4 * factors * np.random.default_rng(0).standard_normal(len(factors))

    def evaluate(factors, shift):
        return compute_log_likelihood_gradient(factors, shift, *pair.reduced.arrays.values())

    gradient = evaluate(factors, 1.0)
    assert (evaluate(factors, 1.05)[0] - evaluate(factors, 0.95)[0]) / 0.1 == pytest.approx(
        gradient[1], rel=0.01
    )
    change = (evaluate(factors + step, 1.0)[0] - evaluate(factors - step, 1.0)[0]) / 2
    assert change == pytest.approx(gradient[2:] @ step, rel=1e-4)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_build_interpolator_is_exact_for_plane(dimensions):
    rng = np.random.default_rng(dimensions)
    nodes = Nodes(axes=tuple(np.sort(rng.lognormal(0, 2, 9)) for _ in range(dimensions)))
    points = np.column_stack([rng.uniform(axis[0], 1.1 * axis[-1], 500) for axis in nodes.axes])
    gradient = rng.normal(size=dimensions)
    plane = sum(
        coefficient * axis for coefficient, axis in zip(gradient, np.ix_(*nodes.axes), strict=True)
    )
    matrix = nodes.build_interpolator(points)
    assert matrix @ plane.ravel() == pytest.approx(points @ gradient * nodes.contains(points))
    assert matrix.data.min() >= 0


def compute_separable(x, y, z, *, mu=0.0, rho=0.0):
    return -((x - mu) ** 2) / 2 - y**2 / 2 - z**2 / 2 + mu


def compute_coupled(x, y, z, *, mu=0.0, rho=0.0):
    return -((x - mu) ** 2) / 2 - z**2 / 2 - y**2 / 2 + rho * (x - mu) * y


@pytest.mark.parametrize(("function", "factors"), [(compute_separable, 3), (compute_coupled, 2)])
def test_user_population_is_factorised_and_normalised(function, factors):
    points = np.random.default_rng(0).standard_normal((200, 3))
    pair = build_pair(Catalogue(points=points), function)
    assert len(pair.problem.population.spans) == factors
    rho = 0.3 if function is compute_coupled else 0
    covariance = np.linalg.inv([[1, -rho, 0], [-rho, 1, 0], [0, 0, 1]])
    expected = stats.multivariate_normal([0.2, 0, 0], covariance).logpdf(points).sum()
    assert pair.compute_exact({"mu": 0.2, "rho": rho}) == pytest.approx(expected, abs=0.05)


def test_user_population_of_redshift_is_comoving_rate():
    options = {"size": 30, "samples": 200, "injections": 30_000}

    def compute_mass_density(ln_m1, ln_m2, *, alpha=2.0):
        return -alpha * ln_m1 + ln_m2

    def compute_evolving_density(ln_m1, ln_m2, redshift, *, alpha=2.0, kappa=0.0):
        return compute_mass_density(ln_m1, ln_m2, alpha=alpha) + kappa * pt.log1p(redshift)

    changes = []
    for function, columns in (
        (compute_mass_density, "ln_m1,ln_m2"),
        (compute_evolving_density, "ln_m1,ln_m2,redshift"),
    ):
        catalogue = simulate_mergers(np.random.default_rng(0), columns=columns, **options)
        pair = build_pair(catalogue, function, ranges={"ln_m1": (1, 5), "ln_m2": (1, 5)})
        changes.append(np.diff([pair.compute_exact({"alpha": 2, "kappa": k}) for k in (0, 4)]))
    assert changes[0] == pytest.approx(changes[1], abs=0.01)


def test_priors_tabulate_truncated_quantiles():
    declared = {"a": Parameter("", 1, (0, 100)), "b": Parameter("", 1, (0, 100))}
    priors = Priors.from_options(declared, {"a": "gamma(2, scale=3)", "b": "normal(0, 1)"})
    scores = np.array([[-2.0, -2.0], [1.3, 1.3]])
    levels, values = stats.norm.cdf(scores[:, 0]), priors.to_values(scores)
    assert values["a"] == pytest.approx(stats.gamma(2, scale=3).ppf(levels), rel=1e-4)
    assert values["b"] == pytest.approx(stats.halfnorm.ppf(levels), rel=1e-4)
    assert "50.0%" in priors.notes[0]


def test_build_problem_rejects_population_beyond_injections(mock):
    is_light = mock.selection.points[:, 0] < np.log(120)
    injections = Selection(
        points=mock.selection.points[is_light],
        log_weights=mock.selection.log_weights[is_light],
        generated=30_000,
    )
    with pytest.raises(InputError, match=r"1 to 120.*m_max"):
        build_pair(replace(mock, selection=injections), m_max="uniform(60, 200)")


def test_build_problem_counts_objects_by_weight():
    def compute_normal(x, *, mu=0.0):
        return -((x - mu) ** 2) / 2

    points, weights = np.random.default_rng(0).normal(size=50), np.repeat([1.0, 3.0], 25)
    pair = build_pair(Catalogue(points=points, weights=weights), compute_normal)
    expected = weights @ stats.norm.logpdf(points, 0.3) * weights.sum() / (weights**2).sum()
    assert pair.compute_exact({"mu": 0.3}) == pytest.approx(expected, abs=0.01)


def compute_summed(x, *, mu=0.0):
    return pt.sum(-((x - mu) ** 2))


def compute_branching(x, *, mu=0.0):
    return -x if x > mu else x


def compute_in_solar_masses(m1, m2, *, alpha=2.0):
    return -alpha * pt.log(m1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"peak_mena": 30}, "'peak_mean'"),
        ({"population": "power-law", "peak_sd": 3}, "power-law.*peak_sd"),
        ({"alpha": "poisson(3)"}, r"alpha = poisson\(3\)"),
        ({"alpha": True}, "alpha.*True"),
        ({"peak_fraction": "uniform(2, 3)"}, "peak_fraction.*0 and 1"),
        ({"m_min": "uniform(2, 50)", "m_max": 40}, "m_max.*m_min|m_min.*m_max"),
        ({"m_min": 45}, "m1 from 45 .* of the 40 objects"),
        ({"population": compute_in_solar_masses}, r"\bm1.*ln_m1"),
        ({"population": compute_summed}, r"\(x\).*ln_m1, ln_m2"),
    ],
)
def test_build_problem_rejects_bad_options(mock, options, message):
    with pytest.raises(InputError, match=message):
        build_pair(mock, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "population=file.py:function"),
        ({"population": compute_summed}, "sum"),
        ({"population": compute_branching}, "`if`"),
        ({"population": compute_summed, "kappa": 2}, "`kappa` = 2"),
        ({"population": compute_summed, "ranges": {"y": (0, 1)}}, "`ranges` 'y'"),
    ],
)
def test_build_problem_rejects_bad_user_density(options, message):
    catalogue = Catalogue(points=np.random.default_rng(0).normal(size=20), coordinates=("x",))
    with pytest.raises(InputError, match=message):
        build_pair(catalogue, **options)
