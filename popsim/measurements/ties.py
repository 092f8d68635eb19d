"""Classify all the tied values of a catalogue, and describe them in notes."""

from dataclasses import replace

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.measurements.duplicates import find_originals
from popstudy.popsim.measurements.parameters import TIES
from popstudy.popsim.measurements.rounding import CatalogueTies, classify_ties
from popstudy.popsim.measurements.unique_values import UniqueValues, count_max_ties
from popstudy.popsim.measurements.validation import LOWER_LIMIT, UPPER_LIMIT, DeclaredMeasurements
from popstudy.popsim.text import format_list


def classify_catalogue_ties(catalogue: DeclaredMeasurements) -> CatalogueTies:
    """Find the duplicate rows, then the rounding and pile-ups among the distinct ones."""
    tied = [count_max_ties(column) > 1 for column in catalogue.points.T]
    if not any(tied):
        return _classify_columns(catalogue, np.empty(0, int))
    columns = [UniqueValues.from_column(column) for column in catalogue.points.T]
    # Sort by value, so that the result is independent of the row order.
    order = np.lexsort([column.row_levels for column in columns])
    ties = _classify_columns(catalogue, order)
    originals = find_originals(catalogue, columns, ties) if all(tied) else ties.originals
    if not (distinct := originals == ties.originals).all():
        ties = _classify_columns(catalogue, order[distinct[order]])
        copied = {x: getattr(ties, x)[originals] for x in ("half_widths", "limits", "in_pileup")}
        ties = replace(ties, originals=originals, **copied)
    # A column with most of its rows in pile-ups is categorical.
    categorical = ties.categorical | (ties.in_pileup.mean(axis=0) > 0.5)
    return replace(ties, categorical=categorical, in_pileup=ties.in_pileup & ~categorical)


def describe_edge_pileups(name: str, values: Floats, edge_limits: Ints) -> list[str]:
    """Return a note for each edge of a column at which values pile up."""
    return [
        f"{name} has a pile-up of {pileup.sum()} values at its {edge} edge, "
        f"{values[pileup][0]:.6g}. They are taken as {side} limits."
        for limit, edge, side in ((UPPER_LIMIT, "lower", "upper"), (LOWER_LIMIT, "upper", "lower"))
        if (pileup := edge_limits == limit).any()
    ]


def _classify_columns(catalogue: DeclaredMeasurements, rows: Ints) -> CatalogueTies:
    """Classify the ties among `rows`. Declared limits and resolution take precedence."""
    shape = catalogue.points.shape
    limits = np.zeros(shape, np.int8) if catalogue.limits is None else catalogue.limits.copy()
    resolution = np.zeros((*shape, 2)) if catalogue.resolution is None else catalogue.resolution
    half_widths = np.where(limits[..., None], 0.0, resolution)
    (in_pileup, unexplained), categorical = np.zeros((2, *shape), bool), np.zeros(shape[1], bool)
    for axis, column in enumerate(catalogue.points.T):
        if not len(measured := rows[limits[rows, axis] == 0]):
            continue
        levels = UniqueValues.from_column(column[measured])
        if (ties := classify_ties(levels)) is None:
            continue
        undeclared = ~half_widths[measured, axis].any(axis=1)
        categorical[axis] = ties.categorical and undeclared.any()
        half_widths[measured[undeclared], axis] = ties.half_widths[undeclared]
        # A declared step does not explain the ties of a level with no neighbour within that step.
        isolated = levels.neighbour_distances > 1.5 * half_widths[measured, axis].sum(axis=1)
        unexplained[measured, axis] = ties.unexplained & (undeclared | isolated)
        in_pileup[measured, axis] = ties.in_pileup & (undeclared | isolated)
        limits[measured, axis] = ties.edge_limits
        half_widths[measured[ties.edge_limits != 0], axis] = 0
    originals = np.arange(shape[0])
    return CatalogueTies(half_widths, limits, in_pileup, unexplained, categorical, originals)


def describe_ties(catalogue: DeclaredMeasurements, ties: CatalogueTies) -> tuple[str, ...]:
    """Return notes on the duplicates, categories, rounding and pile-ups in `ties`."""
    notes, size = [], len(catalogue.points)
    if count := int((ties.originals != np.arange(size)).sum()):
        notes.append(f"{count} of the {size} rows repeat another row, and are counted once.")
    for axis, name in enumerate(catalogue.coordinates):
        values, widths = catalogue.points[:, axis], ties.half_widths[:, axis].sum(axis=1)
        if ties.categorical[axis]:
            notes.append(
                f"{name} takes only {len(np.unique(values))} values, so it holds categories or "
                "counts. Its levels are not populations, and no cluster is based on it."
            )
            continue
        min_width = TIES.min_reported_width_sigma * values.std() if widths.any() else np.inf
        if np.count_nonzero(coarse := widths > min_width) > 0.05 * size:
            notes.append(
                f"{name} is rounded or counted: {coarse.sum()} values represent intervals, "
                f"typically {np.median(widths[coarse]):.2g} wide."
            )
        declared = 0 if catalogue.limits is None else catalogue.limits[:, axis]
        notes += describe_edge_pileups(name, values, np.where(declared, 0, ties.limits[:, axis]))
        if (pileup := ties.in_pileup[:, axis]).any():
            levels = format_list((f"{x:.6g}" for x in np.unique(values[pileup])), max_count=5)
            notes.append(
                f"{name} has a pile-up of {pileup.sum()} values at exactly {levels}, which "
                "rounding does not explain. They are taken as unknown."
            )
    return tuple(notes)
