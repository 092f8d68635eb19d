"""The death line, beaming fraction and radio luminosity."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.pulsars.spin import DEATH_LINE

LUMINOSITY_FREQUENCY_MHZ = 1400.0


@dataclass(frozen=True, kw_only=True)
class Emission:
    """The parameters of radio emission."""

    death_line: float = DEATH_LINE
    beaming: Literal["tauris-manchester"] | float = "tauris-manchester"
    luminosity_mjy_kpc2: float = 0.18
    period_index: float = -1.5
    period_derivative_index: float = 0.5
    scatter_dex: float = 0.8
    spectral_index: float = -1.6
    duty_cycle: float = 0.05

    def is_active(self, period_s: Floats, field_gauss: Floats) -> Bools:
        """Return whether each pulsar is above the death line, B / P^2 = constant."""
        return field_gauss > self.death_line * period_s**2

    def compute_beaming_fraction(self, period_s: Floats) -> Floats:
        """Compute min(1, 0.09 (log10 P - 1)^2 + 0.03) (Tauris & Manchester 1998), or a constant."""
        if self.beaming == "tauris-manchester":
            return np.minimum(0.09 * (np.log10(period_s) - 1) ** 2 + 0.03, 1)
        return np.full_like(period_s, self.beaming)

    def compute_median_log_luminosity(self, period_s: Floats, period_derivative: Floats) -> Floats:
        """Compute log10(L0 P^a (Pdot / 1e-15)^b / mJy kpc^2) (Faucher-Giguere & Kaspi 2006)."""
        return (
            np.log10(self.luminosity_mjy_kpc2)
            + self.period_index * np.log10(period_s)
            + self.period_derivative_index * (np.log10(period_derivative) + 15)
        )

    def compute_relative_flux(self, frequency_mhz: float) -> float:
        """Compute the flux at `frequency_mhz` relative to that at LUMINOSITY_FREQUENCY_MHZ."""
        return (frequency_mhz / LUMINOSITY_FREQUENCY_MHZ) ** self.spectral_index
