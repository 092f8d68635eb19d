"""Rate curves, against populations whose integrals are known in closed form."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from popstudy.inference.grid import Grid
from popstudy.inference.rates.curves import (
    compute_correlation,
    compute_marginal,
    compute_rate,
    compute_trend,
)
from popstudy.inference.rates.table import RateTable
from popstudy.popsim.exceptions import InputError
from popstudy.studies.figures.catalogues.rates import plot_rates

UNIT = "Gpc^-3 yr^-1 at z = 0.2"
MASSES = np.log([5, 80])


def make_density(coordinates, shape, ranges, density, unit=UNIT):
    """Return a density with two draws, the second twice the first."""
    ordered = coordinates[:2] == ("ln_m1", "ln_m2")
    grid = Grid(coordinates=coordinates, shape=shape, ranges=np.array(ranges), ordered=ordered)
    rates = np.outer([1, 2], density(*grid.centroids.T) * grid.volumes)
    table = RateTable(grid=grid, rates=rates, unit=unit)
    return SimpleNamespace(coordinates=coordinates, rate_unit=unit, to_rate_table=lambda _: table)


@pytest.fixture(scope="module")
def flat():
    """Flat in both logarithms, so dR/dm1 = ln(m1 / 5) / m1 and dR/dq = ln(16 q) / q."""
    return make_density(("ln_m1", "ln_m2"), (12, 12), [MASSES] * 2, lambda x, y: np.ones_like(x))


def test_compute_marginal_keeps_bins_and_adds_units(flat):
    curve = compute_marginal(flat, "m1")
    low, high = curve["m1_low"].values, curve["m1_high"].values
    assert np.append(low, high[-1]) == pytest.approx(np.geomspace(5, 80, 13))
    exact = (np.log(high / 5) ** 2 - np.log(low / 5) ** 2) / 2 / (high - low)
    assert curve.values == pytest.approx(np.outer([1, 2], exact))
    assert curve.dims == ("draw", "m1")
    assert curve.attrs["units"] == "Gpc^-3 yr^-1 Msun^-1 at z = 0.2"
    assert compute_marginal(flat, "mass_1_source").values == pytest.approx(curve.values)
    assert compute_marginal(flat, "ln_m1")[0].values == pytest.approx(
        np.log(curve["m1"].values / 5)
    )


def test_compute_marginal_integrates_derived_quantity(flat):
    curve = compute_marginal(flat, "q", [0.2, 0.5, 0.9, 1])
    edges = np.array([0.2, 0.5, 0.9, 1])
    assert curve[0].values == pytest.approx(
        np.diff(np.log(16 * edges) ** 2) / 2 / np.diff(edges), rel=0.02
    )
    for name in ("q", "chirp_mass", "m1 + m2"):
        curve = compute_marginal(flat, name)
        widths = curve[f"{name}_high"] - curve[f"{name}_low"]
        assert (curve * widths).sum(name).values == pytest.approx(compute_rate(flat))


def test_compute_rate_splits_partial_bins(flat):
    assert compute_rate(flat) == pytest.approx(np.array([1, 2]) * np.log(16) ** 2 / 2)
    exact = (np.log(16) ** 2 - np.log(9) ** 2) / 2
    assert compute_rate(flat, "m1 > 45")[0] == pytest.approx(exact, rel=0.005)
    assert compute_rate(flat, "m1 > 45 and m2 < 10")[0] == pytest.approx(
        np.log(80 / 45) * np.log(2), rel=0.01
    )


def test_compute_rate_omits_unconstrained_bins():
    fit = make_density(("ln_m1",), (4,), [MASSES], lambda x: np.array([np.nan, 1, 1, 1]))
    assert np.isnan(compute_marginal(fit, "m1")[0].values).tolist() == [True, False, False, False]
    assert compute_rate(fit)[0] == pytest.approx(3 * np.log(2))
    assert np.isnan(compute_rate(fit, "m1 < 9")).all()


def test_compute_correlation_and_trend_match_tilted_gaussian():
    def compute_density(q, chi_eff):
        return stats.norm.pdf(chi_eff, 0.4 * (1 - q), 0.1)

    fit = make_density(("q", "chi_eff"), (20, 100), [[0, 1], [-1, 1]], compute_density)
    sd = 0.4 / 12**0.5
    expected = -sd / np.hypot(sd, 0.1)
    assert compute_correlation(fit, "q", "chi_eff") == pytest.approx([expected] * 2, abs=0.005)
    along = compute_trend(fit, "chi_eff", along="q")
    assert along["mean"][0].values == pytest.approx(0.4 * (1 - along["q"].values), abs=1e-4)
    assert along["width"].values == pytest.approx(0.1, abs=0.001)


def test_compute_rate_rejects_sum_over_redshift():
    fit = make_density(("q", "redshift"), (2, 4), [[0, 1], [0, 1]], lambda q, z: 4 * (1 + z) ** 3)
    curve = compute_marginal(fit, "redshift")
    assert curve[0].values == pytest.approx((1 + curve["redshift"].values) ** 3)
    assert curve.attrs["units"] == "Gpc^-3 yr^-1"
    with pytest.raises(InputError, match=r"'redshift > 0.5'"):
        compute_rate(fit, "redshift > 0.5")


def test_compute_marginal_handles_logged_columns():
    fit = make_density(("log10(t90)",), (4,), [[-1, 3]], lambda x: 10 + 0 * x, unit=None)
    assert compute_marginal(fit, "log10(t90)")[0].values == pytest.approx(10)
    assert compute_marginal(fit, "log10(t90)").attrs["units"] == "objects"
    assert compute_rate(fit, "t90 > 2")[0] == pytest.approx(10 * np.log10(500), rel=0.002)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda fit: compute_marginal(fit, "chi_eff"), "chi_eff.*`columns`"),
        (lambda fit: compute_marginal(fit, "m1", [3, 2]), "`edges`"),
        (lambda fit: compute_rate(fit, "m1"), "`where`.*'m1'"),
        (lambda fit: compute_rate(fit, "m1 > 200"), "m1 from 5 to 80"),
        (lambda fit: compute_rate(None), "binned-gp"),
    ],
)
def test_rate_functions_reject_bad_requests(flat, query, message):
    with pytest.raises(InputError, match=message):
        query(flat)


def test_plot_rates_overlays_second_fit(flat):
    fit = SimpleNamespace(clustering=SimpleNamespace(density=flat), level=0.9, method="ours")
    axes = plot_rates(fit, Figure().subplots(1, 2))
    plot_rates(fit, axes, label="theirs")
    assert [ax.get_xlabel() for ax in axes] == ["$m_1$ (solar masses)", "$q$"]
    assert axes[0].lines[0].get_ydata()[::2] == pytest.approx(
        compute_marginal(flat, "m1").mean("draw")
    )
    assert len({line.get_color() for line in axes[1].lines}) == 2
    axes[0].figure.draw_without_rendering()  # the labels are valid mathematics
