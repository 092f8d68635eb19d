import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from popstudy.popsim.gw import masses
from popstudy.popsim.gw.binaries import Detector, simulate_binaries
from popstudy.popsim.gw.noise import measure_binaries
from popstudy.popsim.quasi_random import (
    draw_sobol_uniforms,
    invert_histogram_cdf,
    invert_truncated_normal_cdf,
)
from popstudy.popsim.truth import Truth

ln_masses = st.floats(-1, 5)
ln_ratios = st.floats(1e-2, 5)


def make_truth(points):
    return Truth(labels=np.zeros(len(points), int), classes=("all",), fractions=[1], points=points)


@given(ln_masses, ln_ratios)
def test_to_chirp_eta_matches_definitions_and_inverts(ln_m2, ln_ratio):
    points = np.array([[ln_m2 + ln_ratio, ln_m2]])
    m1, m2 = np.exp(points[0])
    ln_chirp, ln_eta = masses.to_chirp_eta(points)
    assert np.exp(ln_chirp) == pytest.approx((m1 * m2) ** 0.6 / (m1 + m2) ** 0.2)
    assert np.exp(ln_eta) == pytest.approx(m1 * m2 / (m1 + m2) ** 2)
    inverted = masses.to_component_masses(ln_chirp, masses.compute_ln_mass_ratio(ln_eta))
    assert np.column_stack(inverted) == pytest.approx(points, abs=1e-9)


@given(ln_masses, ln_ratios)
def test_compute_log_chirp_eta_prior_is_the_jacobian(ln_m2, ln_ratio):
    point = np.array([[ln_m2 + ln_ratio, ln_m2]])
    steps = 1e-6 * np.eye(2)
    up, down = (np.exp(masses.to_chirp_eta(point + sign * steps)) for sign in (1, -1))
    jacobian = abs(np.linalg.det((up - down) / 2e-6))
    prior = np.exp(masses.compute_log_chirp_eta_prior(*masses.to_chirp_eta(point)))
    assert prior == pytest.approx(jacobian, rel=1e-4)


@given(st.floats(0.1, 5), ln_ratios)
def test_to_clustering_plane_inverts(ln_m2, ln_ratio):
    points = np.array([[ln_m2 + ln_ratio, ln_m2, 0.3]])
    assert masses.from_clustering_plane(masses.to_clustering_plane(points)) == pytest.approx(points)


@given(st.floats(-25, 25), st.floats(0.01, 10), st.floats(0.001, 0.999))
def test_invert_truncated_normal_cdf_matches_scipy_in_the_tails(low, length, level):
    actual = invert_truncated_normal_cdf(np.array([level]), 0, 1, low, low + length)[0]
    assert min(
        abs(actual - stats.truncnorm.ppf(either, low, low + length))
        for either in (level, 1 - level)
    ) == pytest.approx(0, abs=1e-7)


def test_invert_histogram_cdf_matches_interpolation():
    rng = np.random.default_rng(0)
    edges, cell_masses = np.sort(rng.random((2, 9))), rng.random((2, 8)) ** 6
    uniforms = rng.random(100)
    values = invert_histogram_cdf(uniforms, edges, cell_masses, np.array([30, 70]))
    for row, part in enumerate([slice(30), slice(30, None)]):
        cumulative = np.append(0, cell_masses[row].cumsum()) / cell_masses[row].sum()
        assert values[part] == pytest.approx(np.interp(uniforms[part], cumulative, edges[row]))


def test_draw_sobol_uniforms_reduces_integration_error():
    x, y = draw_sobol_uniforms(np.full(200, 500), 2, np.random.default_rng(0))
    means = (x * y).reshape(200, 500).mean(axis=1)
    assert means.mean() == pytest.approx(0.25, abs=4 * means.std() / 200**0.5)
    assert means.std() < (x * y).std() / 500**0.5 / 3


def compute_calibration_p_values(detector, dimensions, *, reweight=True):
    """Test that the true values have uniform ranks, under a population flat in the coordinates.

    Events are selected on measured values, which preserves uniformity.
    """
    rng = np.random.default_rng(5)
    ln_ratio, middle = rng.uniform(0, 7, 5000), rng.uniform(-2, 8, 5000)
    points = np.column_stack(
        [*masses.to_component_masses(middle, ln_ratio), rng.uniform(-1, 1, 5000)]
    )
    catalogue = detector.observe(make_truth(points[:, :dimensions]), rng)
    samples, (ln_m1, ln_m2) = catalogue.samples, catalogue.points.T[:2]
    inside = (ln_m1 - ln_m2 < 4) & (abs(masses.to_chirp_eta(catalogue.points)[0] - 3) < 3)
    weights = np.exp(-samples.log_prior * reweight)
    p_values = []
    for axis in range(dimensions):
        cumulative = samples.values[:, axis] < points[samples.owners, axis]
        ranks = np.bincount(samples.owners, weights * cumulative) / np.bincount(
            samples.owners, weights
        )
        p_values.append(stats.kstest(ranks[inside], "uniform").pvalue)
    return np.array(p_values)


@pytest.mark.parametrize(
    ("noise", "prior", "scale", "dimensions"),
    [
        ("consistent", "log-masses", 1, 3),
        ("consistent", "log-masses", 3, 2),
        ("consistent", "chirp-eta", 1, 2),
        ("gwtc", "log-masses", 1, 2),
    ],
)
def test_detector_samples_exact_posteriors(noise, prior, scale, dimensions):
    detector = Detector(noise=noise, prior=prior, scale=scale, samples=300)
    assert compute_calibration_p_values(detector, dimensions).min() > 0.001


def test_calibration_fails_if_the_prior_is_ignored():
    detector = Detector(noise="gwtc", prior="chirp-eta", scale=2, samples=300)
    assert compute_calibration_p_values(detector, 2, reweight=False).min() < 0.001


def test_detector_mass_ratio_follows_the_likelihood_near_equal_masses():
    detector, rng = Detector(samples=20_000), np.random.default_rng(1)
    truth = make_truth(np.full((8, 2), 0.3))
    observed = measure_binaries(truth.points, "consistent", 1, rng)
    samples = detector.build_catalogue(observed, truth, rng).samples
    q = np.exp(-np.linspace(0, 4, 40_001))
    for event in range(8):
        density = stats.norm.pdf(
            np.log(q / (1 + q) ** 2), observed.values[event, 1], observed.sigmas[event, 1]
        )
        drawn = -np.diff(samples.values[samples.owners == event]).ravel()
        assert drawn.mean() == pytest.approx(np.average(-np.log(q), weights=density), rel=1e-3)


@pytest.mark.parametrize(("q", "alpha"), [(0.3, 0.01), (0.09, 0.03), (0.03, 0.1)])
def test_detector_paper_noise_is_equation_1(q, alpha):
    points = np.tile(np.log([40, 40 * q]), (200, 1))
    catalogue = Detector(noise="paper").observe(make_truth(points), np.random.default_rng(2))
    samples, snr = catalogue.samples, catalogue.columns["snr"]
    assert 500 <= samples.counts.min() < 600 and 1900 < samples.counts.max() <= 2000
    measured, true = (
        np.exp(masses.to_chirp_eta(samples.values)),
        np.exp(masses.to_chirp_eta(points)),
    )
    for values, truth, width in zip(measured, true[:, 0], (alpha, 0.03), strict=True):
        events = np.split(
            (values / truth - 1) / (width * 12 / snr[samples.owners]), samples.offsets[1:-1]
        )
        assert [event.std() for event in events] == pytest.approx(np.ones(200), abs=0.05)
        assert stats.kstest([event.mean() for event in events], "norm").pvalue > 0.001


def test_binaries_snr_follows_a_power_law():
    snr = simulate_binaries(np.random.default_rng(3), size=5000, samples=1).columns["snr"]
    assert stats.kstest(snr, stats.pareto(3, scale=8).cdf).pvalue > 0.001


@pytest.mark.parametrize(("chirp", "widths"), [(8.5, (0.034, 0.089)), (28, (0.090, 0.053))])
def test_detector_gwtc_noise_matches_real_widths(chirp, widths):
    points = np.column_stack(
        masses.to_component_masses(np.full(1500, np.log(chirp)), np.full(1500, 0.27))
    )
    samples = (
        Detector(noise="gwtc", samples=100)
        .observe(make_truth(points), np.random.default_rng(4))
        .samples
    )
    sigmas = np.reshape(masses.to_chirp_eta(samples.values), (2, -1, 100)).std(axis=2)
    assert np.median(sigmas, axis=1) == pytest.approx(widths, rel=0.1)


@given(
    st.sampled_from(["consistent", "paper", "gwtc"]),
    st.sampled_from(["log-masses", "chirp-eta"]),
    st.sampled_from([1e-3, 1, 20]),
    st.integers(0, 1000),
)
def test_binaries_samples_are_finite_and_ordered_at_any_scale(noise, prior, scale, seed):
    options = {"noise": noise, "prior": prior, "noise_scale": scale, "samples": 50}
    samples = simulate_binaries(np.random.default_rng(seed), size=50, **options).samples
    assert np.isfinite(samples.values).all() and np.isfinite(samples.log_prior).all()
    assert (samples.values[:, 0] >= samples.values[:, 1]).all()
