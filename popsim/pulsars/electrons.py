"""Models of the Galactic free electrons, which disperse and scatter pulses."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Protocol

import numpy as np

from popstudy.popsim.arrays import Floats

SCATTERING_INDEX = -4.4  # of frequency, for Kolmogorov turbulence


class ElectronModel(Protocol):
    """A model of the Galaxy's free electrons."""

    def integrate_sight_lines(
        self, longitude_deg: Floats, latitude_deg: Floats, distance_kpc: Floats
    ) -> tuple[Floats, Floats]:
        """Return the dispersion measure in pc / cm^3, and the 1 GHz scattering time in s."""


@dataclass(frozen=True, kw_only=True)
class UniformElectrons:
    """DM proportional to distance, with the scattering of Lorimer et al. (2006).

    log10(tau / ms) = 0.154 x + 1.07 x^2 - 7 at 1.4 GHz, where x = log10 DM.
    """

    dm_per_kpc: float = 15.0

    def integrate_sight_lines(
        self, longitude_deg: Floats, latitude_deg: Floats, distance_kpc: Floats
    ) -> tuple[Floats, Floats]:
        """Return the dispersion measure in pc / cm^3, and the 1 GHz scattering time in s."""
        dm = self.dm_per_kpc * distance_kpc
        x = np.log10(np.maximum(dm, 1))  # the fit is not monotonic below DM = 1
        return dm, 1e-3 * 10 ** (0.154 * x + 1.07 * x**2 - 7) / 1.4**SCATTERING_INDEX


@dataclass(frozen=True)
class NE2001:
    """The model of Cordes & Lazio (2002), from the table that scripts/ne2001_table.py computes.

    The table ends at 30 kpc, beyond all electrons, so greater distances use that value.
    """

    def integrate_sight_lines(
        self, longitude_deg: Floats, latitude_deg: Floats, distance_kpc: Floats
    ) -> tuple[Floats, Floats]:
        """Return the dispersion measure in pc / cm^3, and the 1 GHz scattering time in s."""
        from scipy.ndimage import map_coordinates

        table = _load_table()
        nodes = [
            _to_fractional_index((longitude_deg + 180) % 360 - 180, table["longitude_deg"]),
            _to_fractional_index(latitude_deg, table["latitude_deg"]),
            _to_fractional_index(np.log(distance_kpc), np.log(table["distance_kpc"])),
        ]
        dm, scattering_s = (
            np.exp(table["log_step"] * map_coordinates(table[name], nodes, float, 1, "nearest"))
            for name in ("log_dm", "log_scattering_s_at_1ghz")
        )
        # Inside the first node the medium is taken to be uniform.
        path_fraction = np.minimum(distance_kpc / table["distance_kpc"][0], 1)
        return dm * path_fraction, scattering_s * path_fraction**2.2


@cache
def _load_table() -> dict[str, Floats]:
    with (files(__package__) / "ne2001.npz").open("rb") as file:
        return dict(np.load(file))


def _to_fractional_index(values: Floats, nodes: Floats) -> Floats:
    return np.interp(values, nodes, np.arange(len(nodes)))
