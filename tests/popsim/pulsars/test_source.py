import inspect

import numpy as np
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.pulsars.models import MODELS, apply_options
from popstudy.popsim.pulsars.source import simulate_pulsars
from popstudy.popsim.readers.source import read_catalogue

COLUMNS = "period period_derivative l b distance dm flux age field label"

# A value for each physical option, and the other options that it needs to have an effect.
CHANGES = {
    "max_age_yr": (1e5, {}),
    "populations": ([{"name": "a"}, {"name": "b", "period_mean_s": 1}], {}),
    "period_mean_s": (0.1, {}),
    "period_sd_s": (0, {}),
    "period_separation_s": (0.2, {}),
    "log_field_mean": (12, {}),
    "log_field_sd": (0, {}),
    "log_field_separation": (1, {}),
    "first_share": (0.1, {"model": "VII"}),
    "field_law": ("hall", {}),
    "decay_timescale_yr": (1e5, {"model": "III"}),
    "hall_timescale_yr": (1e2, {"model": "IX"}),
    "field_floor_gauss": (1e11, {"model": "IX"}),
    "death_line": (1e13, {}),
    "beaming": (1.0, {}),
    "luminosity_mjy_kpc2": (1, {}),
    "luminosity_period_index": (0, {}),
    "luminosity_pdot_index": (0, {}),
    "luminosity_scatter_dex": (0, {}),
    "spectral_index": (0, {"survey": {"frequency_mhz": 700}}),
    "duty_cycle": (0.5, {}),
    "arms": ("faucher-giguere-kaspi", {}),
    "galaxy_scale": (2, {}),
    "birth_height_kpc": (0, {}),
    "kick_km_s": (0, {}),
    "electrons": ("ne2001", {"model": "IV"}),
    "dm_per_kpc": (300, {"model": "II"}),
    "survey": ({"gain_k_per_jy": 10}, {}),
}


def draw(seed=0, **options):
    return simulate_pulsars(np.random.default_rng(seed), **options)


@pytest.mark.parametrize("model", MODELS)
def test_pulsars_gives_a_consistent_catalogue_for_every_model(model):
    catalogue = draw(model=model, size=60)
    columns = catalogue.columns
    assert list(columns) == COLUMNS.split()
    assert len(catalogue) == len(np.unique(columns["distance"])) == 60
    assert 10 ** catalogue.points[:, 0] == pytest.approx(columns["period"])
    assert 3.2e19 * np.sqrt(10 ** catalogue.points.sum(1)) == pytest.approx(columns["field"], 1e-3)
    assert (((columns["l"] >= 260) | (columns["l"] <= 50)) & (abs(columns["b"]) <= 5)).all()
    assert columns["flux"].min() > 0.07
    assert len(catalogue.truth.classes) == (2 if model in ("VI", "VII") else 1)
    missed = sum(value for name, value in catalogue.statistics.items() if "missed" in name)
    assert 0.99 < missed < 1


@pytest.mark.parametrize(
    ("survey", "max_period"),
    [({}, 210), ({"integration_s": 900}, 90), ({"min_rotations": 1}, 2100)],
)
def test_pulsars_limits_the_period_by_integration_time(survey, max_period):
    flat = {"luminosity_period_index": 0, "luminosity_pdot_index": 0, "luminosity_mjy_kpc2": 100}
    catalogue = draw(size=200, death_line=0, log_field_mean=15, survey=survey, **flat)
    assert 0.9 * max_period < catalogue.columns["period"].max() <= max_period
    assert catalogue.statistics["missed_too_slow"] > 0.01


def test_pulsars_is_determined_by_the_seed():
    first, repeated, reseeded = (draw(seed, model="VI", size=30).points for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, reseeded)


@pytest.mark.parametrize("option", list(inspect.signature(simulate_pulsars).parameters)[3:])
def test_pulsars_depends_on_every_option(option):
    value, context = CHANGES[option]
    options = {"size": 30, "max_age_yr": 1e7} | context
    assert not np.array_equal(draw(**options).points, draw(**options | {option: value}).points)


def test_apply_options_separates_populations_about_their_midpoint():
    low, high = apply_options(MODELS["VII"], {"log_field_separation": 1}).populations
    assert (low.log_field_mean, high.log_field_mean) == pytest.approx((11.55, 12.55))
    low, high = apply_options(
        MODELS["I"], {"log_field_separation": 1, "log_field_mean": 13}
    ).populations
    assert (low.name, low.log_field_mean, high.log_field_mean) == ("low-field", 12.5, 13.5)
    assert draw(size=5, log_field_separation=0).truth.classes == ("pulsars",)


def test_apply_options_leaves_a_preset_unchanged_by_default():
    assert all(apply_options(model, {}) == model for model in MODELS.values())


def test_pulsars_model_vii_labels_follow_the_field():
    catalogue = draw(model="VII", size=100)
    assert np.array_equal(catalogue.truth.labels, catalogue.columns["field"] > 10**12.05)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"period_mean_s": 100, "log_field_sd": 0}, "past the death line"),
        ({"death_line": 1e20}, "past the death line"),
        ({"luminosity_mjy_kpc2": 1e-12, "max_age_yr": 1e6}, "too faint"),
        ({"survey": {"max_abs_latitude_deg": 1e-7}, "max_age_yr": 1e6}, "outside the survey"),
        ({"survey": {"sampling_s": 1e4}, "max_age_yr": 1e6}, "smeared"),
        ({"decay_timescale_yr": 1e6}, "Set field_law too"),
        ({"dm_per_kpc": 30}, "Set electrons too"),
        ({"first_share": 0.5}, "needs two birth populations"),
        ({"period_separation_s": 1}, "period_mean_s"),
        ({"populations": [{}, {"period_mean_s": 1}]}, "`populations`"),
    ],
)
def test_pulsars_errors_name_the_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        draw(**options)


def test_pulsars_model_i_resembles_parkes_pulsars(data):
    real = read_catalogue(data / "pulsars" / "psrcat_v1.68.db", select="parkes-normal")
    mock = draw(model="I")
    assert 1 < mock.statistics["births_per_century"] < 5
    assert (abs(np.median(mock.points, 0) - np.median(real.points, 0)) < [0.15, 0.3]).all()
