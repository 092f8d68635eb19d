"""Draw only the pulsars that are active and beam towards us, about 1% of births.

Births are a Poisson process in (initial field, age). Each cell of that plane has an upper bound on
the density of visible pulsars. Drawing from the bounds, and thinning to the true density, gives
exactly the visible pulsars among a given number of births.
"""

from dataclasses import dataclass

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.pulsars.birth import MAX_DEVIATE, BirthDistribution
from popstudy.popsim.pulsars.models import Model
from popstudy.popsim.pulsars.spin import evolve_spin

_DEVIATE_EDGES = np.linspace(-MAX_DEVIATE, MAX_DEVIATE, 161)  # of log field; 0 is an edge
_AGE_EDGES = np.append(0, np.geomspace(1e-5, 1, 48))  # as fractions of the maximum age


@dataclass(frozen=True, eq=False)
class VisiblePulsars:
    """Active pulsars that beam towards us, before they are assigned positions."""

    age_yr: Floats
    period_s: Floats
    field_gauss: Floats
    active_count: float  # an unbiased estimate of all active pulsars, beaming or not


class RejectionSampler:
    """The sampler of one birth population of a model."""

    def __init__(self, model: Model, population: BirthDistribution) -> None:
        self._model, self._population = model, population
        deviates, ages = np.meshgrid(_DEVIATE_EDGES, model.max_age_yr * _AGE_EDGES)
        fields = population.compute_field_gauss(deviates)
        field_model, emission = model.field_law, model.emission
        shortest, longest = population.period_range_s
        # The period grows with both initial field and age, so a cell's extremes are at corners.
        fastest, _ = evolve_spin(field_model, shortest, fields[:-1, :-1], ages[:-1, :-1])
        slowest, _ = evolve_spin(field_model, longest, fields[1:, 1:], ages[1:, 1:])
        strongest, _ = field_model.evolve(fields[:-1, 1:], ages[:-1, 1:])
        beaming = np.maximum(*map(emission.compute_beaming_fraction, (fastest, slowest)))
        density = np.maximum(*map(_compute_normal_pdf, (deviates[:-1, :-1], deviates[:-1, 1:])))

        cells = emission.is_active(fastest, strongest)
        self._bound = (density * beaming)[cells]
        self._deviate, self._age_yr = deviates[:-1, :-1][cells], ages[:-1, :-1][cells]
        self._deviate_step = _DEVIATE_EDGES[1] - _DEVIATE_EDGES[0]
        self._age_step_yr = np.diff(ages, axis=0)[:, 1:][cells]
        birth_fraction = population.share / sum(other.share for other in model.populations)
        areas = self._deviate_step * self._age_step_yr / model.max_age_yr
        self._cell_rates = birth_fraction * self._bound * areas
        self.proposals_per_birth = float(self._cell_rates.sum())  # per birth of the whole model

    def draw(self, births: float, rng: np.random.Generator) -> VisiblePulsars:
        """Draw this population's visible pulsars, for `births` expected in the whole model."""
        model, population = self._model, self._population
        counts = rng.poisson(births * self._cell_rates)
        deviate_uniforms, age_uniforms, acceptance_uniforms = rng.random((3, counts.sum()))
        deviate = self._deviate.repeat(counts) + self._deviate_step * deviate_uniforms
        age_yr = self._age_yr.repeat(counts) + self._age_step_yr.repeat(counts) * age_uniforms
        initial_s = population.draw_periods_s(len(age_yr), rng)
        initial_gauss = population.compute_field_gauss(deviate)
        period_s, field_gauss = evolve_spin(model.field_law, initial_s, initial_gauss, age_yr)
        beaming = model.emission.compute_beaming_fraction(period_s)
        thresholds = acceptance_uniforms * self._bound.repeat(counts)
        is_beaming = thresholds < _compute_normal_pdf(deviate) * beaming
        rows = np.flatnonzero(is_beaming & model.emission.is_active(period_s, field_gauss))
        active_count = float((1 / beaming[rows]).sum())
        return VisiblePulsars(age_yr[rows], period_s[rows], field_gauss[rows], active_count)


def _compute_normal_pdf(deviate: Floats) -> Floats:
    return np.exp(-0.5 * deviate**2) / np.sqrt(2 * np.pi)
