"""Distances in the LIGO-Virgo-KAGRA "Planck15" cosmology, which differs from astropy's.

astropy tabulates them on first use, and all values are interpolated from that table.
"""

from functools import cache

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError

HUBBLE_KM_S_MPC, OMEGA_MATTER = 67.90, 0.3065
_MAX_TABLE_REDSHIFT = 100.0
_NODE_COUNT = 2048


def compute_comoving_distance_mpc(redshift: Floats) -> Floats:
    """Compute the comoving distance."""
    nodes, per_redshift, _ = _tabulate_distances()
    return redshift * np.interp(redshift, nodes, per_redshift)


def compute_comoving_derivative_mpc(redshift: Floats) -> Floats:
    """Compute d(comoving distance) / dz."""
    nodes, _, derivatives = _tabulate_distances()
    return np.interp(redshift, nodes, derivatives)


def compute_luminosity_distance_mpc(redshift: Floats) -> Floats:
    """Compute the luminosity distance."""
    return (1 + redshift) * compute_comoving_distance_mpc(redshift)


def compute_luminosity_derivative_mpc(redshift: Floats) -> Floats:
    """Compute d(luminosity distance) / dz."""
    derivative = compute_comoving_derivative_mpc(redshift)
    return compute_comoving_distance_mpc(redshift) + (1 + redshift) * derivative


def compute_volume_derivative_gpc3(redshift: Floats) -> Floats:
    """Compute d(comoving volume) / dz."""
    distance = compute_comoving_distance_mpc(redshift)
    return 4e-9 * np.pi * distance**2 * compute_comoving_derivative_mpc(redshift)


def compute_redshift(distance_mpc: Floats) -> Floats:
    """Compute the redshift at a luminosity distance."""
    nodes, per_redshift, _ = _tabulate_distances()
    per_redshift = (1 + nodes) * per_redshift
    distances = nodes * per_redshift
    if np.any(distance_mpc > distances[-1]):
        raise InputError(
            f"A luminosity distance of {np.nanmax(distance_mpc):.3g} is beyond redshift "
            f"{_MAX_TABLE_REDSHIFT:g}. Give distances in Mpc."
        )
    return distance_mpc / np.interp(distance_mpc, distances, per_redshift)


@cache
def _tabulate_distances() -> tuple[Floats, Floats, Floats]:
    """Return z, comoving distance / z (precise down to z = 0), and d(comoving distance) / dz."""
    from astropy.cosmology import FlatLambdaCDM  # takes a second to import

    cosmology = FlatLambdaCDM(H0=HUBBLE_KM_S_MPC, Om0=OMEGA_MATTER)
    # Nodes are densest at low redshift, where most mergers are detected.
    redshift = np.expm1(np.linspace(1e-4, 1, _NODE_COUNT) ** 2 * np.log1p(_MAX_TABLE_REDSHIFT))
    distance = cosmology.comoving_distance(redshift).to_value("Mpc")
    derivative = cosmology.hubble_distance.to_value("Mpc") * cosmology.inv_efunc(redshift)
    return redshift, distance / redshift, derivative
