"""Distinguish duplicate listings of one object from rows that coincide after rounding."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from popstudy.popsim.arrays import Bools, Ints
from popstudy.popsim.measurements.overdispersion import (
    estimate_dispersion,
    has_excess_ties,
    hash_rows,
)
from popstudy.popsim.measurements.parameters import TIES
from popstudy.popsim.measurements.rounding import CatalogueTies
from popstudy.popsim.measurements.unique_values import UniqueValues
from popstudy.popsim.measurements.validation import DeclaredMeasurements


@dataclass(frozen=True, kw_only=True, eq=False)
class _RowGroups:
    """The groups of equal rows. Tables are (group, coordinate), over the non-constant columns."""

    order: Ints  # (row,): sorts the rows by group
    starts: Ints  # (group,): indices into `order`
    copies: Ints  # (group,)
    cells: Ints  # level indices
    level_counts: Ints  # rows of the catalogue with the same level
    measured: Bools  # neither categorical nor a declared limit
    unexplained: Bools
    censored: Bools  # a declared or inferred limit
    in_pileup: Bools
    heaped: Bools  # on the coarser grid of a mixed-precision column
    is_rounded: Bools  # (group,): whether rounding explains the ties in every column


def find_originals(
    catalogue: DeclaredMeasurements, columns: list[UniqueValues], ties: CatalogueTies
) -> Ints:
    """Return, for each row, the index of the first row that lists the same object.

    `ties` is the column-by-column classification, with the duplicates still included.
    """
    levels = np.column_stack([column.row_levels for column in columns])
    size, (order, starts) = len(levels), _group_rows(3 * levels + ties.limits)
    copies = np.diff(starts, append=size)
    if size - len(copies) <= TIES.max_negligible_fraction * size and copies.max() <= 3:
        return np.arange(size)
    varies = np.array([len(column.values) > 1 for column in columns])

    def flag_groups(row_flags: Bools) -> Bools:
        return np.logical_or.reduceat(row_flags[order], starts)[:, varies]

    limits = np.zeros(levels.shape) if catalogue.limits is None else catalogue.limits
    level_counts = np.column_stack([column.counts[column.row_levels] for column in columns])
    spacings = np.column_stack([column.neighbour_distances for column in columns])
    groups = _RowGroups(
        order=order,
        starts=starts,
        copies=copies,
        cells=levels[order[starts]][:, varies],
        level_counts=level_counts[order[starts]][:, varies],
        measured=((limits == 0) & ~ties.categorical)[order[starts]][:, varies],
        unexplained=flag_groups(ties.unexplained),
        censored=flag_groups(ties.limits != 0),
        in_pileup=flag_groups(ties.in_pileup),
        heaped=flag_groups(ties.half_widths.sum(axis=-1) > TIES.min_heap_width * spacings),
        is_rounded=~flag_groups(ties.unexplained | (ties.limits != 0) | ties.categorical).any(1),
    )
    duplicated = _flag_univariate(groups, catalogue) if varies.sum() == 1 else _flag_joint(groups)
    # A catalogue listed several times over retains its random coincidences.
    factor = np.gcd.reduce(copies) if len(copies) >= TIES.min_rows_for_common_factor else 1
    if factor > 1 and ties.half_widths.any():
        duplicated &= ~groups.is_rounded
    factor *= _estimate_multiplicity(groups, duplicated, factor, list(compress(columns, varies)))

    run_lengths = np.repeat(np.where(duplicated, copies, factor), copies)
    indices, by_value = np.arange(size), np.empty(size, int)
    by_value[order] = order[indices - (indices - np.repeat(starts, copies)) % run_lengths]
    by_name = _match_by_name(levels, catalogue.columns.get("name"), len(copies))
    return min(by_value, by_name, key=lambda originals: np.count_nonzero(originals == indices))


def _group_rows(codes: Ints) -> tuple[Ints, Ints]:
    """Return a stable order that groups equal rows, and the start of each group in it."""
    keys = hash_rows(codes)[0]
    order = np.argsort(keys, kind="stable")
    return order, np.flatnonzero(np.r_[True, np.diff(keys[order]) != 0])


def _flag_univariate(groups: _RowGroups, catalogue: DeclaredMeasurements) -> Bools:
    """Flag duplicates in one coordinate, which requires that most ties are unexplained."""
    copies, unexplained, order = groups.copies, groups.unexplained[:, 0], groups.order
    tied = (copies > 1) & ~groups.censored[:, 0]
    is_majority = unexplained.sum() > max(tied.sum() / 2, 2)
    duplicated = tied & (is_majority and copies @ unexplained > copies @ tied / 2)
    # A few equal values are distinct objects if their errors or, where ties are rare, names differ.
    attributes: list[NDArray[Any]] = [] if catalogue.errors is None else list(catalogue.errors.T)
    if "name" in catalogue.columns and len(copies) > (1 - TIES.max_named_tie_fraction) * len(order):
        attributes.append(catalogue.columns["name"])
    first_rows, differs = np.repeat(order[groups.starts], copies), np.zeros(len(order), bool)
    for values in attributes:
        differs |= values[order] != values[first_rows]
    differs = np.logical_or.reduceat(differs, groups.starts)
    return duplicated & ((copies > TIES.max_coincident_objects) | ~differs)


def _flag_joint(groups: _RowGroups) -> Bools:
    """Flag duplicates from their agreement in several coordinates."""
    copies, size, measured = groups.copies, len(groups.order), groups.measured
    # Distinct objects do not agree in both a precise value and a second coordinate. A pile-up is
    # not a precise value, unless it consists mostly of this group.
    dominates_level = 2 * copies[:, None] > groups.level_counts
    precise = np.where(groups.censored | groups.in_pileup, dominates_level, groups.unexplained)
    duplicated = (measured & precise).any(axis=1) & (measured.sum(axis=1) > 1)
    # Heaps have no neighbours to compare with. Jointly rounded rows agree more often than the
    # marginal counts imply, but by a bounded factor.
    factor = TIES.max_joint_rounding_factor
    bound = size / factor * np.prod(factor * groups.level_counts / size, axis=1)
    tested = groups.is_rounded & ~(groups.heaped.all(axis=1) & (copies <= 1 + bound))
    if groups.cells.size and has_excess_ties(groups.cells[tested], copies[tested]):
        duplicated |= tested
        # If duplicates are common, the columns' heaps and pile-ups consist of duplicates too.
        if (copies - 1) @ tested > (size - len(copies)) / 4:
            duplicated |= (measured & ~groups.censored).any(axis=1)
    return duplicated


def _estimate_multiplicity(
    groups: _RowGroups, duplicated: Bools, common_factor: int, columns: list[UniqueValues]
) -> int:
    """Estimate the rows per object on a grid, where uneven duplicates only overdisperse counts."""
    eligible, heaped = ~duplicated & ~groups.censored.any(axis=1), groups.heaped.any(axis=1)
    if not columns or groups.copies @ heaped >= TIES.max_heaped_fraction * len(groups.order):
        return 1
    copies, regular = groups.copies // common_factor, eligible & ~heaped & ~groups.in_pileup.any(1)
    dispersion = estimate_dispersion(groups.cells[regular], copies[regular], columns)
    if dispersion == 1:
        return 1
    # The heaps then consist of duplicates too, so include them.
    return max(dispersion, estimate_dispersion(groups.cells[eligible], copies[eligible], columns))


def _match_by_name(levels: Ints, names: NDArray[Any] | None, group_count: int) -> Ints:
    """Return each row's original, taking rows of equal name and values as duplicates."""
    originals = np.arange(len(levels))
    # With fewer names than distinct rows, the names identify something else, such as fields.
    if names is None or not group_count <= len(set(names.tolist())) < len(names):
        return originals
    labels, codes = np.unique(names.astype(str), return_inverse=True)
    codes = np.where(labels[codes] == "", -1 - originals, codes)
    order, starts = _group_rows(np.column_stack([levels, codes]))
    originals[order] = np.repeat(order[starts], np.diff(starts, append=len(names)))
    return originals
