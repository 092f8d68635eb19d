"""Compare the sampler with an independent simulation of every birth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from popstudy.popsim.pulsars.birth import BirthDistribution
from popstudy.popsim.pulsars.galaxy import to_sky_coordinates
from popstudy.popsim.pulsars.models import MODELS
from popstudy.popsim.pulsars.rejection_sampling import RejectionSampler
from popstudy.popsim.pulsars.source import simulate_pulsars
from popstudy.popsim.pulsars.spin import evolve_spin

COMPARISONS = 100  # at most, in this file: each is made at 5% / COMPARISONS
LEVEL = 0.05 / COMPARISONS
SIGMAS = stats.norm.isf(LEVEL / 2)


def simulate_all_births(model, births, rng):
    """Return the columns of the active, beaming pulsars, and the number active."""
    fraction, mean, sd, log_mean, log_sd = np.array(
        [list(population.model_dump().values())[1:] for population in model.populations]
    ).T
    label = rng.choice(len(fraction), births, p=fraction / fraction.sum())
    initial = rng.normal(mean[label], sd[label])
    while (invalid := initial <= 0).any():
        initial[invalid] = rng.normal(mean[label[invalid]], sd[label[invalid]])
    age = rng.uniform(0, model.max_age_yr, births)
    born_gauss = 10 ** rng.normal(log_mean[label], log_sd[label])
    period, field = evolve_spin(model.field_law, initial, born_gauss, age)
    is_active = field / period**2 > model.emission.death_line
    visible = is_active & (rng.random(births) < 0.09 * (np.log10(period) - 1) ** 2 + 0.03)
    columns = {"period": period, "field": field, "age": age, "label": label}
    return {name: values[visible] for name, values in columns.items()}, is_active.sum()


def simulate_parkes_survey(model, columns, rng):
    """Return the columns of the detected pulsars, and the losses at each stage."""
    period = columns["period"]
    pdot = 9.768e-40 * columns["field"] ** 2 / period
    longitude, latitude, distance = to_sky_coordinates(
        model.galaxy.draw_positions(columns["age"], rng)
    )
    dm, scattering = model.electrons.integrate_sight_lines(longitude, latitude, distance)
    luminosity = 0.18 * period**-1.5 * (pdot / 1e-15) ** 0.5 * 10 ** rng.normal(0, 0.8, len(dm))
    flux = luminosity / distance**2
    smearing = 0.25e-3**2 + (8.3e3 * dm * 3 / 1374**3) ** 2 + (scattering * 1.374**-4.4) ** 2
    width = np.sqrt((0.05 * period) ** 2 + smearing)
    sky = 22.1 + 381 / ((1 + (longitude / 38.8) ** 2) * (1 + (latitude / 3.25) ** 2))
    noise = 1.25e3 * (21 + sky * (1374 / 408) ** -2.6) / (0.735 * np.sqrt(2 * 2100 * 288e6))
    signal = flux * (1374 / 1400) ** -1.6 * np.exp(-0.693 * rng.random(len(dm)))
    inside = (longitude > -100) & (longitude < 50) & (abs(latitude) < 5)
    detected = inside & (signal / noise * np.sqrt(np.maximum(period / width - 1, 0)) >= 9)
    detected &= period <= 2100 / 10
    columns = columns | {"period_derivative": pdot, "l": longitude % 360, "b": latitude}
    columns |= {"distance": distance, "dm": dm, "flux": flux}
    losses = {
        "outside_area": (~inside).sum(),
        "smeared": (inside & (width >= period)).sum(),
        "too_slow": (inside & (width < period) & (period > 210)).sum(),
        "too_faint": (inside & (width < period) & (period <= 210) & ~detected).sum(),
    }
    return {name: values[detected] for name, values in columns.items()}, losses


@pytest.mark.parametrize(
    ("name", "max_age_yr", "births"),
    [("I", 5e8, 12e6), ("III", 5e7, 3e6), ("VII", 5e7, 2e6), ("IX", 5e7, 3e6)],
)
def test_pulsars_matches_brute_force(name, max_age_yr, births):
    model, rng = replace(MODELS[name], max_age_yr=max_age_yr), np.random.default_rng(1)
    parts, losses = [], []
    for _ in range(int(births / 1e6)):
        visible, active_count = simulate_all_births(model, 1_000_000, rng)
        detected, missed = simulate_parkes_survey(model, visible, rng)
        parts.append(detected)
        losses.append(
            missed | {"dead": 1e6 - active_count, "not_beaming": active_count - len(visible["age"])}
        )
    brute = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
    count = len(brute["age"])
    assert count > 800

    fast = simulate_pulsars(np.random.default_rng(2), model=name, size=5000, max_age_yr=max_age_yr)
    for column in brute.keys() - {"label"}:
        assert stats.ks_2samp(brute[column], fast.columns[column]).pvalue > LEVEL, column
    fast_births = fast.statistics["births_per_century"] * max_age_yr / 100
    yields = (count / births) / (5000 / fast_births)
    assert abs(np.log(yields)) < SIGMAS * np.sqrt(1 / count + 1 / 5000)
    assert (
        stats.binomtest(int((brute["label"] == 0).sum()), count, fast.truth.fractions[0]).pvalue
        > LEVEL
    )
    for reason in losses[0]:
        fraction = sum(missed[reason] for missed in losses) / births
        # The sampler estimates the active count from the beaming pulsars, at least 3% of them.
        variance = (1 - fraction if reason == "dead" else fraction) / births
        variance *= 35 if reason in ("dead", "not_beaming") else 2
        assert abs(fast.statistics[f"missed_{reason}"] - fraction) <= SIGMAS * np.sqrt(variance), (
            reason
        )


@pytest.mark.parametrize(
    "model",
    [
        MODELS["I"],
        MODELS["VIII"],
        replace(MODELS["III"], max_age_yr=3e7),
        replace(MODELS["IX"], max_age_yr=1e6),
        replace(MODELS["I"], populations=(BirthDistribution(period_mean_s=0.02),), max_age_yr=1e3),
    ],
)
def test_rejection_sampler_matches_brute_force(model):
    """More powerful than the comparison of detections, since no survey thins the sample."""
    rng = np.random.default_rng(3)
    brute, _ = simulate_all_births(model, 2_000_000, rng)
    fast = RejectionSampler(model, model.populations[0]).draw(2e6, rng)
    count = len(brute["age"])
    assert abs(len(fast.age_yr) - count) < SIGMAS * np.sqrt(2 * count)
    for column, values in (
        ("age", fast.age_yr),
        ("period", fast.period_s),
        ("field", fast.field_gauss),
    ):
        assert stats.ks_2samp(brute[column], values).pvalue > LEVEL, column


def test_pulsars_labels_scatter_binomially():
    """Fails if batches favour one population, or if detections are correlated."""
    options = {"model": "VI", "size": 20, "max_age_yr": 1e6, "electrons": "uniform"}
    draws = [simulate_pulsars(np.random.default_rng(seed), **options) for seed in range(300)]
    fraction, error = draws[0].truth.fractions[0], draws[0].statistics["true_fraction_se"]
    counts = np.array([(draw.truth.labels == 0).sum() for draw in draws])
    variance = 20 * fraction * (1 - fraction)
    assert abs(counts.mean() - 20 * fraction) < SIGMAS * np.sqrt(variance / 300 + (20 * error) ** 2)
    assert abs(counts.var(ddof=1) / variance - 1) < SIGMAS * np.sqrt(2 / 299)
