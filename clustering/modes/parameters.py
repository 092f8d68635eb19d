"""The tuned constants of the mode search.

The trials factors and penalties were calibrated on simulated flat and curved unimodal shapes.
The study `bimodality-tests` and `benchmarks.gap_catalogues` measure the resulting error rates.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModeSearchParameters:
    """The thresholds of each stage. Log-densities are natural logarithms."""

    # Voids in the nearest-neighbour graph (`neighbour_graph`).
    max_graph_points: int = 10_000  # other points take the label of their nearest
    neighbours: int = 10
    max_small_graph_points: int = 1500  # up to this size, ten neighbours would span a void
    small_graph_neighbours: int = 8
    min_shared_neighbours: int = 4  # of the two ends of an edge, in a small graph
    min_fragment_size: int = 8
    max_fragments: int = 100
    max_part_radii: float = 3.0  # a point farther from its part is an outlier
    band_edges: tuple[float, ...] = (1.5, 2.0, 3.0)  # outer edges, in widths of the void
    random_clearance: float = 1.8  # in distances to the second neighbour
    void_trials_per_point: int = 4
    void_trials_offset: int = 200  # added to the points, since small curved samples show more voids
    void_significance: float = 0.05  # at which the two sides get separate mixtures

    # The tree of ridgelines (`search`).
    min_members: float = 4.5  # of a component that can be part of a population
    min_central_responsibility: float = 0.25  # a component with less is hidden by others
    min_peak_prominence: float = 1e-3  # in log-density above the saddle
    decisive_sigma: float = 8.0  # no further peak is tested above this evidence
    max_extra_peaks: int = 2
    univariate_trials: tuple[float, float] = (2.1, 1.8)  # (a, b) in the trials factor a * edges^b
    multivariate_trials: tuple[float, float] = (3.0, 1.3)
    rotation_penalty_sigma: float = 0.45  # per extra coordinate, for a pair that BIC did not select

    # Counts in tubes (`tubes`, `valley_test`).
    tube_excluded_fraction: float = 0.07  # of a Gaussian, outside its tube
    chord_fractions: tuple[float, ...] = (0.0, 0.4, 0.8)  # the paths tried, from ridgeline to chord
    peak_half_length_sigma: float = 1.2  # of the window on a peak outside the tube
    valley_half_lengths: tuple[float, ...] = (0.7, 1.5, 3.0, 6.0)
    window_penalty_sigma: float = 0.7  # for the choice among those windows and peaks
    density_floor: float = 0.15  # of the peak, added so that one outlier cannot cancel a void
    null_depth: float = 0.1  # the valley depth that the null hypothesis allows, beyond 1-D

    # Overdensities. Width ratios are background over candidate, in geometric mean sigmas.
    min_width_ratio: float = 2.5  # for any background component
    min_local_width_ratio: float = 3.5  # below it, the shells extend beyond the background
    compact_width_ratios: tuple[float, ...] = (2.5, 6.0)  # along the axes of a radial profile
    min_background_fraction: float = 0.2  # less is a population's wings, or outliers
    max_overlap_sigma: float = 3.0
    min_overdensity_members: int = 8
    profile_quantiles: tuple[float, float] = (
        0.75,
        0.99,
    )  # of the core, and the first shell's start
    slice_quantile: float = 0.9
    inner_radius_factors: tuple[float, ...] = (1.0, 1.6)  # the larger clears the candidate's wings
    shell_radius_ratios: tuple[float, ...] = (1.5, 2.2)  # outer over inner
    min_shell_members: int = 30  # the first shell widens until it has these
    max_shell_evaluations: int = 1000
    cusp_trials: int = 20
    max_core_ratio: float = 1.5  # by which one population's core may exceed the power law
    min_downhill_ratio: float = 0.3  # of the first shell's downhill count to its uphill count
    min_background_ratio: float = 0.25  # of the background density at the centre to that around it
    other_mode_ratio: float = 2.0  # a distant component this much denser is not background

    # Assignment of objects to populations (`assignment`).
    outlier_significance: float = 0.01  # for the whole catalogue
    seed_quantile: float = 0.999  # of a component, within which its members seed a region
    min_seed_prominence: float = 0.5  # in log-density; a component that bridges a valley has less
    segment_fractions: tuple[float, ...] = (0.2, 0.4, 0.6)  # checked from a point to its centre
    watershed_neighbours: int = 8
    min_reliable_fraction: float = 0.05  # of a component that can define outliers
    min_reliable_members: int = 20
    max_crossing_fraction: float = 0.02  # of an intact component, beyond another mode
    min_home_fraction: float = 0.75  # of an intact component, in its region
    min_gaussian_fraction: float = 0.9  # of a region in intact components, for it to be Gaussian
    max_reassigned_fraction: float = 0.03  # of objects, in a refit


SEARCH = ModeSearchParameters()
