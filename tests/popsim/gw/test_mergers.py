import numpy as np
import pytest
from scipy import integrate, stats

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw import cosmology, detection
from popstudy.popsim.gw.mass_models import tabulate_mass_distribution
from popstudy.popsim.gw.mergers import simulate_mergers
from popstudy.popsim.gw.parameters import MASS_MODEL_PARAMETERS
from popstudy.popsim.gw.redshift import MAX_REDSHIFT
from popstudy.popsim.readers.source import read_catalogue


def simulate(seed=0, **options):
    return simulate_mergers(np.random.default_rng(seed), **options)


def compute_taper(mass, m_min=5.08, delta_m=4.83):
    x = (mass - m_min) / delta_m
    return 0.0 if x < 0.002 else 1.0 if x > 0.998 else 1 / (1 + np.exp(1 / x - 1 / (1 - x)))


def compute_detected_weights(selection, density):
    return density(*selection.points.T) * np.exp(selection.log_weights)


def compute_quantiles(values, weights):
    return np.quantile(values, [0.1, 0.5, 0.9], weights=weights, method="inverted_cdf")


@pytest.mark.parametrize(("m1", "q"), [(8.0, 0.9), (12.0, 0.6), (34.0, 0.8), (70.0, 0.3)])
def test_tabulate_mass_distribution_matches_the_published_formula(m1, q):
    peak = stats.truncnorm((5.08 - 33.7) / 3.56, (100 - 33.7) / 3.56, 33.7, 3.56)
    power = stats.truncpareto(2.4, 100 / 5.08, scale=5.08)

    def compute_primary(m):
        return (0.961 * power.pdf(m) + 0.039 * peak.pdf(m)) * compute_taper(m)

    def compute_ratio(q):
        return q**1.08 * compute_taper(q * m1)

    expected = compute_primary(m1) / integrate.quad(compute_primary, 5.08, 100, points=[10, 34])[0]
    expected *= compute_ratio(q) / integrate.quad(compute_ratio, 5.08 / m1, 1)[0]
    actual = tabulate_mass_distribution().compute_density(np.log(m1), np.log(q * m1)) / (m1 * q)
    assert actual == pytest.approx(expected, rel=1e-3)


def test_tabulate_mass_distribution_broken_power_law_nests_simpler_models():
    ln_m = np.log(np.linspace(6, 99, 50))
    shared = {"alpha_1": 3.4, "alpha_2": 3.4, "peak_fraction": 0.039, "low_peak_share": 0}
    broken = tabulate_mass_distribution("broken-power-law-two-peaks", **shared)
    assert broken.compute_primary_density(ln_m) == pytest.approx(
        tabulate_mass_distribution().compute_primary_density(ln_m)
    )
    without_peaks = tabulate_mass_distribution("broken-power-law-two-peaks", peak_fraction=0)
    slopes = np.diff(np.log(without_peaks.compute_primary_density(np.log([15, 30, 40, 80]))))[
        ::2
    ] / np.log(2)
    assert slopes == pytest.approx([1 - 1.7, 1 - 4.5], abs=1e-3)


def test_mergers_matches_a_forward_simulation():
    rng, count, model = np.random.default_rng(1), 500_000, detection.HorizonDetection("O5")
    m1 = stats.truncpareto(1, 100 / 20, scale=20).rvs(count, rng)
    m2 = rng.uniform(20, m1)
    redshifts = np.linspace(1e-4, MAX_REDSHIFT, 2000)
    mergers_within = integrate.cumulative_trapezoid(
        28 * cosmology.compute_volume_derivative_gpc3(redshifts) / 1.2, redshifts, initial=0
    )
    redshift = np.interp(rng.uniform(0, mergers_within[-1], count), mergers_within, redshifts)
    ln_masses = np.log([m1, m2]).T
    true = np.exp(model.compute_log_median_snr(ln_masses, redshift) + rng.normal(0, 0.44, count))
    measured = rng.normal(true)
    is_detected = measured > detection.THRESHOLD_SNR

    population = {"alpha": 2, "beta": 0, "m_min": 20, "delta_m": 0, "kappa": 1}
    catalogue = simulate(
        size=4000, samples=10, population="power-law", sensitivity="O5", **population
    )
    for simulated, reference in [
        (catalogue.truth.points[:, 0], ln_masses[is_detected, 0]),
        (catalogue.truth.points[:, 1], ln_masses[is_detected, 1]),
        (catalogue.columns["true_redshift"], redshift[is_detected]),
        (catalogue.columns["snr"], measured[is_detected]),
    ]:
        assert stats.ks_2samp(simulated, reference[:20_000]).pvalue > 0.001
    years = 4000 / (is_detected.mean() * mergers_within[-1])
    assert catalogue.statistics["observing_years"] == pytest.approx(years, rel=3.5 / 4000**0.5)
    assert len(np.unique(catalogue.truth.points[:, 0])) > 3990


@pytest.mark.parametrize("sensitivity", ["O3", "O5"])
def test_mergers_posteriors_rank_the_truth_uniformly(sensitivity):
    catalogue = simulate(2, size=1500, samples=300, sensitivity=sensitivity, injections=1000)
    samples = catalogue.samples
    weights = tabulate_mass_distribution().compute_density(*samples.values.T) / np.exp(
        samples.log_prior
    )
    values = np.column_stack([samples.values, samples.latent["redshift"]])
    true = np.column_stack([catalogue.truth.points, catalogue.columns["true_redshift"]])
    for below in (values < true[samples.owners]).T:
        ranks = np.bincount(samples.owners, weights * below) / np.bincount(samples.owners, weights)
        assert stats.kstest(ranks, "uniform").pvalue > 0.001


def test_mergers_injections_predict_the_detection_count():
    catalogue = simulate(size=2000, samples=10, injections=100_000, rate=50)
    expected = (
        50
        * compute_detected_weights(
            catalogue.selection, tabulate_mass_distribution().compute_density
        ).sum()
    )
    assert expected == pytest.approx(2000, abs=3.5 * 2000**0.5)


def test_mergers_errors_decrease_with_snr():
    catalogue = simulate(size=300, samples=100, columns="ln_m1,ln_m2,chi_eff", injections=1000)
    assert stats.spearmanr(catalogue.columns["snr"], catalogue.errors[:, 2]).statistic < -0.5


def test_mergers_spins_follow_chi_eff_slope():
    catalogue = simulate(size=2000, samples=10, injections=1000, chi_eff_slope=-0.6)
    q = np.exp(catalogue.truth.points[:, 1] - catalogue.truth.points[:, 0])
    line = stats.linregress(q - 1, catalogue.columns["true_chi_eff"])
    assert line.slope == pytest.approx(-0.6, abs=3.5 * line.stderr)


@pytest.mark.parametrize("population", MASS_MODEL_PARAMETERS)
def test_mergers_truth_has_every_parameter(population):
    truth = simulate(size=3, samples=10, population=population, beta=2).truth
    assert {
        *MASS_MODEL_PARAMETERS[population],
        "rate",
        "kappa",
        "chi_eff_sd",
    } <= truth.parameters.keys()
    assert truth.parameters["beta"] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"peak_mena": 30}, "Did you mean 'peak_mean'"),
        ({"population": "power-law", "peak_mean": 30}, "Unknown parameter of power-law"),
        ({"alpha": "uniform(1, 2)"}, r"\[prior\]"),
        ({"peak_fraction": 1.5}, "between 0 and 1"),
        ({"m_min": 30, "m_max": 20}, "above m_min"),
        ({"size": 50_000, "samples": 100_000}, "lower `samples`"),
    ],
)
def test_mergers_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        simulate(**options)


def test_mergers_o3_resembles_gwtc3(data):
    real = read_catalogue(
        data / "gw/gwtc3_bbh_69events.nc", injections=data / "gw/GWTC3_injections.h5"
    )
    catalogue, density = (
        simulate(size=500, samples=200),
        tabulate_mass_distribution().compute_density,
    )

    def summarise_detections(selection):
        weights = compute_detected_weights(selection, density)
        values = (*np.exp(selection.points.T), selection.latent["redshift"])
        return np.array([compute_quantiles(value, weights) for value in values])

    assert summarise_detections(catalogue.selection) == pytest.approx(
        summarise_detections(real.selection), rel=0.2
    )
    widths = [np.median(catalogue.errors, axis=0) for catalogue in (catalogue, real)]
    assert widths[0] == pytest.approx(widths[1], rel=0.2)
