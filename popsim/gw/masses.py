"""Convert between (ln m1, ln m2) and the mass combinations that a detector measures.

With x = ln(m1 / m2) >= 0, the symmetric mass ratio is eta = 1 / (4 cosh^2(x / 2)) and the chirp
mass is Mc = sqrt(m1 m2) eta^(1/10). The map from (ln Mc, x) to (ln m1, ln m2) has unit Jacobian.
"""

import numpy as np

from popstudy.popsim.arrays import Floats

MASS_COORDINATES = ("ln_m1", "ln_m2")
MASS_RANGES = dict.fromkeys(MASS_COORDINATES, (0.0, float(np.log(181))))
MASS_SPIN_COORDINATES = (*MASS_COORDINATES, "chi_eff")
MASS_SPIN_RANGES = MASS_RANGES | {"chi_eff": (-1.0, 1.0)}
LN_ETA_MAX = float(np.log(0.25))
# The tables of compact binaries in COMPAS (current and early versions) and COSMIC.
SYNTHESIS_TABLES = ("BSE_Double_Compact_Objects", "DoubleCompactObjects", "conv")
PLANE_OFFSET_MSUN = 0.8
MIN_LN_EXCESS_MSUN = float(np.log(0.01))  # a floor, since samples of Mc can fall below 0.8


def compute_ln_eta(ln_ratio: Floats) -> Floats:
    """Compute ln eta from ln(m1 / m2)."""
    return LN_ETA_MAX - 2 * np.log(np.cosh(ln_ratio / 2))


def compute_ln_mass_ratio(ln_eta: Floats) -> Floats:
    """Compute ln(m1 / m2) from ln eta. It is zero for eta >= 1/4."""
    return 2 * np.arcsinh(np.sqrt(np.expm1(np.maximum(LN_ETA_MAX - ln_eta, 0))))


def to_chirp_eta(points: Floats) -> tuple[Floats, Floats]:
    """Convert rows that start with (ln m1, ln m2) to (ln Mc, ln eta)."""
    ln_eta = compute_ln_eta(points[:, 0] - points[:, 1])
    return (points[:, 0] + points[:, 1]) / 2 + ln_eta / 10, ln_eta


def to_component_masses(ln_chirp: Floats, ln_ratio: Floats) -> tuple[Floats, Floats]:
    """Convert ln Mc and ln(m1 / m2) to (ln m1, ln m2)."""
    mean_ln_mass = ln_chirp - compute_ln_eta(ln_ratio) / 10
    return mean_ln_mass + ln_ratio / 2, mean_ln_mass - ln_ratio / 2


def compute_log_chirp_eta_prior(ln_chirp: Floats, ln_eta: Floats) -> Floats:
    """Compute ln(Mc eta sqrt(1 - 4 eta)): a prior flat in (Mc, eta), in (ln m1, ln m2)."""
    asymmetry = np.maximum(-np.expm1(ln_eta - LN_ETA_MAX), np.finfo(float).eps)
    return ln_chirp + ln_eta + np.log(asymmetry) / 2


def has_mass_coordinates(coordinates: tuple[str, ...]) -> bool:
    """Return whether the first two coordinates are ln m1 and ln m2."""
    return coordinates[:2] == MASS_COORDINATES


def to_clustering_plane(points: Floats) -> Floats:
    """Convert the first two columns to (q, ln(Mc - 0.8)), as in Mandel et al. 2017."""
    excess_msun = np.exp(to_chirp_eta(points)[0]) - PLANE_OFFSET_MSUN
    ln_excess = np.log(np.maximum(excess_msun, np.finfo(float).tiny)).clip(MIN_LN_EXCESS_MSUN)
    return np.column_stack([np.exp(-abs(points[:, 0] - points[:, 1])), ln_excess, points[:, 2:]])


def from_clustering_plane(features: Floats) -> Floats:
    """Invert `to_clustering_plane`."""
    ln_chirp = np.log(np.exp(features[:, 1]) + PLANE_OFFSET_MSUN)
    return np.column_stack(
        [*to_component_masses(ln_chirp, -np.log(features[:, 0])), features[:, 2:]]
    )
