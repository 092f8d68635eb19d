"""The tuned constants of tie classification.

They were chosen on simulated catalogues; `benchmarks.measurements` measures the error rates.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class TieParameters:
    """Thresholds for rounding, categories and duplicates. A level is a column's distinct value."""

    level_tolerance: float = 1e-11  # of the interquartile range: closer values are one level
    min_reported_width_sigma: float = 0.02  # narrower rounding intervals get no note

    # Classification of one column (`rounding`).
    max_random_ties: int = 4  # copies of one level that a negligibly fine grid may have
    max_fine_level_fraction: float = 1e-3  # of rows at the modal level of such a grid
    max_category_levels: int = 4
    max_integer_category_levels: int = 8  # if the levels are integers with multimodal counts
    sparse_step_window: int = 8  # gaps on each side, whose minimum is a sparse grid's step

    # Grid detection (`grid_detection`).
    layer_ratio: float = 1.25  # between the minimum counts of successive layers
    max_step_ratio: float = 2.5  # a gap this many times its neighbours is not a grid step
    min_regular_fraction: float = 0.4  # of gaps that match a nearby one; 0.15 of random gaps do
    min_background_count: int = 2  # of the levels adjacent to a heap

    # Duplicate rows (`duplicates`).
    max_negligible_fraction: float = 5e-4  # of rows that are second or third copies
    min_rows_for_common_factor: int = 8  # fewer counts may have a common factor at random
    max_coincident_objects: int = 4  # distinct objects with one value, on no detectable grid
    max_named_tie_fraction: float = 0.2  # of rows, for names to distinguish tied objects
    min_heap_width: float = 1.9  # in level spacings: a wider interval is on a coarser grid
    max_heaped_fraction: float = 0.4  # of rows; above it, mixed precision explains overdispersion
    max_joint_rounding_factor: float = 8.0  # as if 1/8 of the rows were rounded in all coordinates

    # Overdispersion of grid counts (`overdispersion`).
    max_same_cell_ratio: float = 3.0  # same-cell per adjacent-cell pair; 1.3 on a 1-sigma grid
    max_diagonal_dimension: int = 4  # above it, diagonal neighbours are not compared
    pairs_per_independent: float = 2.0  # overlapping pairs equivalent to one independent pair
    windows_per_independent: float = 2.6
    min_pairs: int = 30
    min_windows: int = 12
    min_window_rows: int = 12
    min_excess_sigma: float = 3.5
    min_rough_fraction: float = 0.2  # of windows
    min_dispersion: float = 1.5  # unequal cells, as with significant digits, can give this much
    # Of successive fourth differences: -0.8 for noise, above -0.2 for a barely resolved population.
    max_autocorrelation: float = -0.5
    max_gap_steps: int = 5  # no window spans such a gap, so longer gaps are equivalent
    local_step_window: int = 8  # gaps, whose minimum is the local grid step
    max_sparse_pair_rows: int = 15
    min_sparse_fraction: float = 0.7  # of rows in such pairs of cells, for a grid to be sparse


TIES = TieParameters()
