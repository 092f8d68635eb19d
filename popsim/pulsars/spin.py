"""Magnetic dipole braking, P Pdot = alpha B^2, so that P^2 = P0^2 + 2 alpha integral(B^2 dt).

Fields are equatorial, in gauss. Every `FieldModel` is non-increasing in age and non-decreasing in
the initial field, which `RejectionSampler` requires.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from popstudy.popsim.arrays import Floats

P_PDOT_COORDINATES = (
    "log10_period",
    "log10_period_derivative",
)  # the coordinates of a pulsar catalogue
DIPOLE_BRAKING_CONSTANT = 9.768e-40  # s / G^2
YEAR_S = 3.15576e7
DEATH_LINE = 0.12e12  # the minimum B / P^2 of an active pulsar, in G / s^2


class FieldModel(Protocol):
    """The evolution of a pulsar's magnetic field."""

    def evolve(self, initial_gauss: Floats, age_yr: Floats) -> tuple[Floats, Floats]:
        """Return the present field, and the integral of its square since birth in G^2 yr."""


@dataclass(frozen=True)
class ConstantField:
    """A field that keeps its value at birth."""

    def evolve(self, initial_gauss: Floats, age_yr: Floats) -> tuple[Floats, Floats]:
        """Return the present field, and the integral of its square since birth in G^2 yr."""
        return initial_gauss, initial_gauss**2 * age_yr


@dataclass(frozen=True, kw_only=True)
class ExponentialDecay:
    """A field that falls as exp(-t / timescale) (Igoshev & Popov 2013, eq. 5)."""

    timescale_yr: float = 5e6

    def evolve(self, initial_gauss: Floats, age_yr: Floats) -> tuple[Floats, Floats]:
        """Return the present field, and the integral of its square since birth in G^2 yr."""
        e_foldings = np.minimum(age_yr / self.timescale_yr, 200)  # or B^2 would underflow
        integral = initial_gauss**2 * self.timescale_yr / 2 * -np.expm1(-2 * e_foldings)
        return initial_gauss * np.exp(-e_foldings), integral


@dataclass(frozen=True, kw_only=True)
class HallDecay:
    """Ohmic decay, accelerated in strong fields by Hall drift (Aguilera, Pons & Miralles 2008).

    B = B0 u / (1 + k (1 - u)), where u = exp(-t / timescale) and k = timescale / Hall time,
    until the field reaches min(B0 / 2, floor). The Hall time goes as 1 / B0.
    """

    timescale_yr: float = 1e6
    hall_timescale_yr: float = 1e4  # for a polar field of 1e15 G
    floor_gauss: float = 1e13

    def evolve(self, initial_gauss: Floats, age_yr: Floats) -> tuple[Floats, Floats]:
        """Return the present field, and the integral of its square since birth in G^2 yr."""
        k = self.timescale_yr / self.hall_timescale_yr * initial_gauss / 5e14
        floor = np.minimum(0.5, self.floor_gauss / initial_gauss)
        settling_yr = self.timescale_yr * np.log((1 / floor + k) / (1 + k))
        decaying_yr = np.minimum(age_yr, settling_yr)
        decayed = -np.expm1(-decaying_yr / self.timescale_yr)
        damping = 1 + k * decayed
        decay = self.timescale_yr * ((1 + k) * k * decayed / damping - np.log1p(k * decayed)) / k**2
        integral = initial_gauss**2 * (decay + floor**2 * (age_yr - decaying_yr))
        return initial_gauss * np.exp(-decaying_yr / self.timescale_yr) / damping, integral


def evolve_spin(
    field_model: FieldModel, initial_period_s: Floats | float, initial_gauss: Floats, age_yr: Floats
) -> tuple[Floats, Floats]:
    """Return the period and the field at `age_yr`."""
    field, integral = field_model.evolve(initial_gauss, age_yr)
    return np.sqrt(initial_period_s**2 + 2 * DIPOLE_BRAKING_CONSTANT * YEAR_S * integral), field


def compute_period_derivative(period_s: Floats, field_gauss: Floats) -> Floats:
    """Compute Pdot = alpha B^2 / P."""
    return DIPOLE_BRAKING_CONSTANT * field_gauss**2 / period_s
