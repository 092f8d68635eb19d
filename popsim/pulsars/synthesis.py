"""Simulate pulsars in batches, until the survey has detected the requested number."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.pulsars.galaxy import to_sky_coordinates
from popstudy.popsim.pulsars.models import Model
from popstudy.popsim.pulsars.rejection_sampling import RejectionSampler, VisiblePulsars
from popstudy.popsim.pulsars.spin import compute_period_derivative

# Proposals per batch: enough to amortise the overhead, and few enough to fit in the cache.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 4_000, 32_000
_MAX_PROPOSALS_PER_DETECTION, _MIN_PROPOSALS = 200_000, 2_000_000  # before a low-yield error

_REMEDIES = {
    "dead": "are past the death line: lower death_line, or change the birth periods or fields",
    "outside_area": "lie outside the survey's area: widen it",
    "smeared": "have their pulses smeared out: raise the survey's frequency, or sample it finer",
    "too_slow": "rotate too slowly for one pointing: lengthen it, or lower the birth fields",
    "too_faint": "are too faint: raise the luminosity or the survey's sensitivity",
}


@dataclass(frozen=True, eq=False)
class Synthesis:
    """The detected pulsars, and the losses of the others."""

    columns: dict[str, Floats]
    labels: Ints  # an index into the model's populations
    births: float  # the number needed for these detections
    missed: dict[str, float]  # the fraction of births lost at each stage


@dataclass(frozen=True, eq=False)
class _Batch:
    """One population's pulsars in an interval of the sequence of births."""

    label: int
    start: float
    births: float
    active_count: float
    result: _SurveyResult


def run_synthesis(model: Model, size: int, rng: np.random.Generator) -> Synthesis:
    """Return the first `size` detections in an infinite random sequence of births."""
    outcomes: Counter[str] = Counter()
    columns, labels, birth_indices = [], [], []
    active_count = 0.0
    for batch in _simulate_batches(model, size, rng):
        count = batch.result.outcomes["detected"]
        outcomes.update(batch.result.outcomes)
        active_count += batch.active_count
        columns.append(batch.result.columns)
        labels.append(np.full(count, batch.label))
        birth_indices.append(batch.start + batch.births * rng.random(count))
    birth_count = batch.start + batch.births
    # Both counts are noisy, so if nearly all pulsars are active the estimate can exceed the births.
    active_count = min(active_count, birth_count) if model.emission.death_line else birth_count
    missed = {"dead": birth_count - active_count}
    missed |= {"not_beaming": max(active_count - outcomes.total(), 0), **outcomes}
    del missed["detected"]

    birth_index = np.concatenate(birth_indices)
    first = np.argsort(birth_index)[:size]
    return Synthesis(
        columns={
            name: np.concatenate([part[name] for part in columns])[first] for name in columns[0]
        },
        labels=np.concatenate(labels)[first],
        births=float(birth_index[first[-1]]),
        missed={reason: count / birth_count for reason, count in missed.items()},
    )


@lru_cache(maxsize=256)
def estimate_detected_fractions(model: Model, size: int) -> tuple[tuple[float, ...], float]:
    """Estimate each population's fraction of detections, and the largest standard error.

    A larger run with a fixed seed gives all replicates the same truth. Weighting each candidate by
    its detection probability reduces the variance severalfold.
    """
    from scipy.special import ndtr

    if len(model.populations) == 1:
        return (1.0,), 0.0
    totals, variances = np.zeros((2, len(model.populations)))
    scatter_dex = max(model.emission.scatter_dex, 1e-12)
    for batch in _simulate_batches(model, 5 * max(size, 200), np.random.default_rng(0)):
        probabilities = ndtr(batch.result.margins_dex / scatter_dex)
        totals[batch.label] += probabilities.sum()
        variances[batch.label] += probabilities @ probabilities
    fractions = totals / totals.sum()
    variances = (1 - fractions) ** 2 * variances + fractions**2 * (variances.sum() - variances)
    return tuple(fractions), float(np.sqrt(variances.max()) / totals.sum())


def _simulate_batches(model: Model, size: int, rng: np.random.Generator) -> Iterator[_Batch]:
    samplers = [RejectionSampler(model, population) for population in model.populations]
    proposals_per_birth = sum(sampler.proposals_per_birth for sampler in samplers)
    outcomes: Counter[str] = Counter()
    if proposals_per_birth == 0:
        raise _make_low_yield_error(outcomes)
    proposal_count = 0.0
    while (detected := outcomes["detected"]) < size:
        if proposal_count > max(_MIN_PROPOSALS, detected * _MAX_PROPOSALS_PER_DETECTION):
            raise _make_low_yield_error(outcomes)
        required = (size - detected) * proposal_count / max(detected, 1)
        batch_size = min(max(required, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        start, births = proposal_count / proposals_per_birth, batch_size / proposals_per_birth
        for label, sampler in enumerate(samplers):
            visible = sampler.draw(births, rng)
            result = _run_survey(model, visible, rng)
            outcomes.update(result.outcomes)
            yield _Batch(label, start, births, visible.active_count, result)
        proposal_count += batch_size


def _make_low_yield_error(outcomes: Counter[str]) -> InputError:
    """Return an error naming the stage with the lowest pass fraction (add-one smoothed)."""
    remaining = outcomes.total()
    pass_fractions = {"dead": (remaining + 1) / _MIN_PROPOSALS}
    for stage in ("outside_area", "smeared", "too_slow", "too_faint"):
        pass_fractions[stage] = 1 - outcomes[stage] / (remaining + 1)
        remaining -= outcomes[stage]
    return InputError(
        f"This configuration detects too few pulsars to simulate: {outcomes['detected']} of "
        f"{outcomes.total():,} that are active and beam towards us. Nearly all pulsars "
        f"{_REMEDIES[min(pass_fractions, key=pass_fractions.__getitem__)]}."
    )


@dataclass(frozen=True, eq=False)
class _SurveyResult:
    """The outcome of a survey for some visible pulsars."""

    columns: dict[str, Floats]
    outcomes: Counter[str]  # counts of outside_area, smeared, too_slow, too_faint and detected
    # log10(median flux / flux limit) of each candidate, before the luminosity scatter.
    margins_dex: Floats


def _run_survey(model: Model, pulsars: VisiblePulsars, rng: np.random.Generator) -> _SurveyResult:
    """Integrate each pulsar's orbit, and apply the survey's selection at its final position."""
    survey, emission = model.survey, model.emission
    sky = to_sky_coordinates(model.galaxy.draw_positions(pulsars.age_yr, rng))
    inside = np.flatnonzero(survey.contains(sky[0], sky[1]))
    longitude, latitude, distance = (values[inside].astype(float) for values in sky)
    period, field = pulsars.period_s[inside], pulsars.field_gauss[inside]
    pdot = compute_period_derivative(period, field)

    dm, scattering_s = model.electrons.integrate_sight_lines(longitude, latitude, distance)
    width_s = survey.compute_observed_width_s(emission.duty_cycle * period, dm, scattering_s)
    pulsed = np.flatnonzero(width_s / period < 1)
    sky_k = survey.compute_sky_temperature_k(longitude, latitude)
    limit_mjy = survey.compute_min_flux_mjy((width_s / period)[pulsed], sky_k[pulsed])
    # A pulsar lies anywhere within the half-power circle of a Gaussian beam.
    response = 0.5 ** rng.random(len(pulsed)) * emission.compute_relative_flux(survey.frequency_mhz)

    median_log_flux = emission.compute_median_log_luminosity(period, pdot) - 2 * np.log10(distance)
    margins_dex = median_log_flux[pulsed] - np.log10(limit_mjy / response)
    too_slow = period[pulsed] > survey.max_period_s
    margins_dex[too_slow] = -np.inf
    scatter_dex = rng.normal(0, emission.scatter_dex, len(pulsed))
    bright = margins_dex + scatter_dex > 0
    detected = pulsed[bright]
    return _SurveyResult(
        columns={
            "period": period[detected],
            "period_derivative": pdot[detected],
            "l": longitude[detected] % 360,
            "b": latitude[detected],
            "distance": distance[detected],
            "dm": dm[detected],
            "flux": 10 ** (median_log_flux[detected] + scatter_dex[bright]),
            "age": pulsars.age_yr[inside[detected]],
            "field": field[detected],
        },
        outcomes=Counter(
            outside_area=len(pulsars.age_yr) - len(inside),
            smeared=len(inside) - len(pulsed),
            too_slow=int(too_slow.sum()),
            too_faint=int((~bright & ~too_slow).sum()),
            detected=len(detected),
        ),
        margins_dex=margins_dex,
    )
