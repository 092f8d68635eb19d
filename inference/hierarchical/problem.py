"""Validate a catalogue against a population, and assemble the samples, priors and nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from popstudy.inference.grid import format_ranges
from popstudy.inference.hierarchical.nodes import Nodes
from popstudy.inference.hierarchical.observations import WeightedSampleGroups
from popstudy.inference.hierarchical.populations import (
    BuiltInPopulation,
    Population,
    UserPopulation,
)
from popstudy.inference.hierarchical.priors import Priors
from popstudy.inference.likelihood.diagnostics import format_objects, validate_injection_coverage
from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.catalogue import Catalogue, Samples, Selection
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.popsim.gw import mass_models, parameters
from popstudy.popsim.gw.masses import MASS_COORDINATES
from popstudy.popsim.gw.redshift import RedshiftModel
from popstudy.popsim.measurements.sampling import sample_likelihoods
from popstudy.popsim.measurements.weights import compute_effective_size
from popstudy.popsim.user_density import UserDensity

# Samples drawn from errors and limits: the target for all objects, and the bounds for each.
TOTAL_SAMPLES, MIN_SAMPLES, MAX_SAMPLES = 200_000, 100, 1000
MAX_EXTRAPOLATION = 0.05  # of an object beyond the injections, as a fraction of their range
MASS_MARGIN = 1.15  # the found injections span slightly less than the injected masses
# Successive refinements: the spacing in ln m, and nodes per axis by the number of coordinates.
MASS_SPACINGS = (0.024, 0.012, 0.006, 0.003)
NODE_COUNTS = {1: (256, 1024, 4096, 16384), 2: (96, 192, 384, 768), 3: (32, 48, 72)}
MAX_TAIL_LENGTH = 100  # times the data's range, along an unbounded coordinate
_MAX_QUANTILE_SAMPLES = 20_000

type Ranges = Mapping[str, Sequence[float]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem:
    """A population, its priors, and a catalogue as groups of weighted samples."""

    catalogue: Catalogue  # without duplicates
    selection: Selection | None  # if it is corrected for
    population: Population
    priors: Priors
    objects: WeightedSampleGroups
    fiducial: RedshiftModel | None  # that the catalogue's weights include
    has_kappa: bool  # whether kappa is a parameter, in which case it is the last
    grids: Sequence[Nodes]  # from coarse to fine
    unbounded: Bools  # (coordinate, 2): where the support extends beyond the nodes
    notes: tuple[str, ...]

    def get_kappa(self, values: Mapping[str, Any]) -> float:
        """Return the kappa by which to weight the samples."""
        return float(values["kappa"]) if self.has_kappa else 0.0

    def build_exposure(self, nodes: Nodes, count: float) -> WeightedSampleGroups:
        """Return the group whose sum is the expected number of objects."""
        if (selection := self.selection) is None:
            points, volumes = nodes.build_quadrature()
            return WeightedSampleGroups.from_group(points, np.log(volumes), count)
        group = WeightedSampleGroups.from_group(selection.points, selection.log_weights, count)
        redshift = selection.latent["redshift"] if self.has_kappa else None
        group = group.remove_evolution(self.fiducial, self.catalogue.coordinates, redshift)
        return group.select(nodes.contains(group.points))


def build_problem(
    catalogue: Catalogue,
    population: str | Callable[..., Any],
    options: Mapping[str, Any],
    rng: np.random.Generator,
    *,
    ranges: Ranges,
    correct_selection: bool,
    oversample: int = 1,
) -> Problem:
    """Set up a fit of `population`, whose parameters `options` sets to numbers or priors.

    `oversample` multiplies the number of samples that are drawn from errors and limits.
    """
    names = catalogue.coordinates
    if not len(catalogue) or len(names) not in NODE_COUNTS:
        raise InputError(
            "`hierarchical` needs at least 1 object and 1 to 3 `columns`, but got "
            f"{len(catalogue)} objects in {len(names)} coordinates."
        )
    selection = catalogue.selection if correct_selection else None
    notes = catalogue.measurements.notes
    catalogue = catalogue.take(catalogue.measurements.distinct)
    support = _determine_support(catalogue, selection, ranges)
    samples = _draw_samples(catalogue, support, oversample, rng)
    fiducial = RedshiftModel.from_statistics(catalogue.statistics)
    has_kappa = all(x and "redshift" in x.latent for x in (samples, selection)) and bool(fiducial)

    model: Population
    if isinstance(population, str):
        declared = parameters.get_mass_parameters(population)
        priors = _build_priors(declared, options, population, fiducial, has_kappa)
        model, grids = _build_mass_model(names, population, priors, ranges, selection)
        if selection is None:
            notes = *notes, "With no injections, the parameters describe the detected population."
    else:
        density = UserDensity(population)
        density.check_coordinates(names)
        if "rate" in density.defaults:
            raise InputError(f"The fit estimates `rate` itself. Remove it from {density.name}.")
        declared = {
            name: parameters.Parameter("", default, parameters.UNBOUNDED)
            for name, default in density.defaults.items()
        }
        has_kappa &= "kappa" not in declared
        priors = _build_priors(declared, options, density.name, fiducial, has_kappa)
        model = UserPopulation(density, len(names))
        grids = _build_adaptive_grids(samples.values, support, catalogue.ordered)

    redshift = samples.latent["redshift"] if has_kappa else None
    objects = _group_samples(samples, catalogue.weights).remove_evolution(fiducial, names, redshift)
    objects = objects.select(grids[0].contains(objects.points))
    _validate_coverage(catalogue, objects, grids[0], selection)
    return Problem(
        catalogue=catalogue,
        selection=selection,
        population=model,
        priors=priors,
        objects=objects,
        fiducial=fiducial,
        has_kappa=has_kappa,
        grids=grids,
        unbounded=np.isinf(support) & isinstance(model, UserPopulation),
        notes=(*notes, *priors.notes),
    )


def _determine_support(catalogue: Catalogue, selection: Selection | None, ranges: Ranges) -> Floats:
    """Return (coordinate, 2) bounds: `ranges`, else the injections' range, else infinity.

    A catalogue's conventional ranges apply only if it has posterior samples.
    """
    bounds = np.tile([-np.inf, np.inf], (len(catalogue.coordinates), 1))
    if selection is not None:
        points = np.concatenate([selection.points, catalogue.points])
        bounds = np.column_stack([points.min(axis=0), points.max(axis=0)])
    for axis, name in enumerate(catalogue.coordinates):
        if name in catalogue.ranges and catalogue.samples is not None:
            bounds[axis] = np.clip(bounds[axis], *catalogue.ranges[name])
    for name, (low, high) in ranges.items():
        if name not in catalogue.coordinates:
            raise make_unknown_name_error("coordinate in `ranges`", name, catalogue.coordinates)
        if not low < high:
            raise InputError(f"`ranges` must have low < high, but got {name}=[{low:g}, {high:g}].")
        bounds[catalogue.coordinates.index(name)] = low, high
    if catalogue.ordered:
        bounds[:2] = bounds[1, 0], bounds[0, 1]
    return bounds


def _draw_samples(
    catalogue: Catalogue, support: Floats, oversample: int, rng: np.random.Generator
) -> Samples:
    """Sample each object's likelihood, spreading limits over the `support` where it is finite."""
    points, margin = catalogue.points, 3 * np.ptp(catalogue.points, axis=0)
    padded = np.column_stack([points.min(axis=0) - margin, points.max(axis=0) + margin])
    count = oversample * int(np.clip(TOTAL_SAMPLES // len(catalogue), MIN_SAMPLES, MAX_SAMPLES))
    return sample_likelihoods(catalogue, count, rng, np.where(np.isinf(support), padded, support))


def _group_samples(samples: Samples, weights: Floats | None) -> WeightedSampleGroups:
    """Return a group per object. Counts follow any `weights`, and sum to the effective size."""
    counts = np.ones(len(samples.counts))
    if weights is not None:
        counts = weights * compute_effective_size(weights) / weights.sum()
    log_weights = -samples.log_prior - np.repeat(np.log(samples.counts), samples.counts)
    offsets = samples.offsets.astype(np.int64)
    return WeightedSampleGroups(samples.values, log_weights, offsets, counts)


def _validate_coverage(
    catalogue: Catalogue, objects: WeightedSampleGroups, nodes: Nodes, selection: Selection | None
) -> None:
    """Reject objects that are beyond the injections, or that have no sample within the nodes."""
    if selection is not None:
        points, low, high = catalogue.points, selection.points.min(0), selection.points.max(0)
        uncovered = np.abs(points - np.clip(points, low, high)) > MAX_EXTRAPOLATION * (high - low)
        validate_injection_coverage(catalogue, uncovered.any(axis=1))
    if (outside := np.diff(objects.offsets) == 0).any():
        raise InputError(
            f"The population has {format_ranges(catalogue.coordinates, nodes.bounds)}, which "
            f"excludes {format_objects(catalogue, outside)}. Widen m_min and m_max, or `ranges`."
        )


def _build_priors(
    declared: Mapping[str, parameters.Parameter],
    options: Mapping[str, Any],
    population: str,
    fiducial: RedshiftModel | None,
    has_kappa: bool,
) -> Priors:
    options = dict(options)
    if has_kappa:
        declared = {**declared, "kappa": parameters.KAPPA}
    elif "kappa" in options and "kappa" not in declared:
        kappa = options.pop("kappa")
        if fiducial is None or kappa != fiducial.kappa:
            raise InputError(
                f"`kappa` = {kappa} needs injections, and redshifts in them and in every event's "
                "samples. Provide those, or omit `kappa`."
            )
    parameters.validate_parameter_names(options, declared, population)
    return Priors.from_options(declared, options)


def _build_mass_model(
    names: tuple[str, ...], model: str, priors: Priors, ranges: Ranges, selection: Selection | None
) -> tuple[BuiltInPopulation, list[Nodes]]:
    """Return a built-in population, and its successively finer nodes."""
    if names != MASS_COORDINATES:
        raise InputError(
            f"The population {model} needs ln_m1 and ln_m2, but got {', '.join(names)}. For "
            "mergers, omit `columns`. Otherwise, set population=file.py:function."
        )
    if ranges:
        raise InputError(
            f"`ranges` = {ranges} needs a custom density. For {model}, set m_min and m_max."
        )
    m_min, m_max = priors.get_support("m_min"), priors.get_support("m_max")
    parameters.validate_mass_range(m_min[1], m_max[0])
    if selection is not None:  # beyond the injections, a population would cost no detections
        low, high = np.exp([selection.points.min(), selection.points.max()])
        if m_min[0] * MASS_MARGIN < low or m_max[1] > high * MASS_MARGIN:
            raise InputError(
                f"The injections cover masses from {low:.3g} to {high:.3g}, but m_min and m_max "
                f"allow {m_min[0]:.3g} to {m_max[1]:.3g}. Narrow those, or use other `injections`."
            )
    is_fixed = m_max[0] == m_max[1]
    width = mass_models.HARD_CUTOFF_WIDTH if is_fixed else mass_models.SOFT_CUTOFF_WIDTH
    low, high = np.log([m_min[0], mass_models.compute_max_mass(m_max[1], width)])
    axes = [np.linspace(low, high, int((high - low) / spacing) + 2) for spacing in MASS_SPACINGS]
    if is_fixed:
        axes = [mass_models.insert_cutoff_nodes(ln_m, m_max[0]) for ln_m in axes]
    return BuiltInPopulation(model, width), [Nodes(axes=(x, x), ordered=True) for x in axes]


def _build_adaptive_grids(samples: Floats, support: Floats, ordered: bool) -> list[Nodes]:
    """Return successively finer nodes, which are densest where the `samples` are."""
    columns = list(samples[:: 1 + len(samples) // _MAX_QUANTILE_SAMPLES].T)
    extremes = np.column_stack([samples.min(axis=0), samples.max(axis=0)])
    if ordered:
        columns[:2] = [np.concatenate(columns[:2])] * 2
        extremes[:2] = extremes[:2].min(), extremes[:2].max()
    axes = list(zip(columns, extremes, support, strict=True))
    return [
        Nodes(axes=tuple(_build_axis(*axis, count) for axis in axes), ordered=ordered)
        for count in NODE_COUNTS[len(columns)]
    ]


def _build_axis(values: Floats, extremes: Floats, bounds: Floats, count: int) -> Floats:
    """Space `count` nodes half by the values' quantiles and half evenly, with geometric tails."""
    low, high = np.clip(extremes, *bounds)
    span = high - low or max(abs(low), 1.0)
    low, high = np.clip([low - span / 20, high + span / 20], *bounds)
    low, high = np.where(np.abs(bounds - [low, high]) < span / 2, bounds, [low, high])
    fine = np.linspace(low, high, 8 * count)
    levels = np.searchsorted(np.sort(values), fine) / len(values) + np.linspace(0, 1, len(fine))
    segments = [np.interp(np.linspace(levels[0], levels[-1], count), levels, fine)]
    for start, end, sign in ((low, bounds[0], -1), (high, bounds[1], 1)):
        if (length := min(abs(end - start), MAX_TAIL_LENGTH * span)) > 0:
            first_step = min(2 * (high - low) / count, length)
            segments.append(start + sign * np.geomspace(first_step, length, count // 4))
    return np.unique(np.concatenate(segments))
