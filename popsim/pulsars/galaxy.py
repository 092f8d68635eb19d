"""Birth positions, natal kicks and sky coordinates.

The Sun is at (0, 8.5, 0) kpc, and Galactic rotation moves it towards +x.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import float32

from popstudy.popsim.arrays import Floats
from popstudy.popsim.pulsars.orbits import (
    KPC_PER_MYR_IN_KM_S,
    compute_circular_velocity,
    integrate_orbits,
)

SUN_KPC = 8.5

ArmPattern = Literal["vallee", "faucher-giguere-kaspi", "none"]

# Each arm is theta = k ln(r / r0) + theta0, given as (k, r0 in kpc, theta0).
_ARMS = {
    "vallee": [(5.33, 2.52, quarter * np.pi / 2) for quarter in range(4)],
    "faucher-giguere-kaspi": [
        (4.25, 3.48, 1.57),
        (4.25, 3.48, 4.71),
        (4.89, 4.90, 4.09),
        (4.89, 4.90, 0.95),
    ],
}


@dataclass(frozen=True, kw_only=True)
class Galaxy:
    """The distribution of birth positions and kicks. `scale` multiplies only the birth radii."""

    arms: ArmPattern = "vallee"
    scale: float = 1.0
    birth_height_kpc: float = 0.05
    kick_km_s: float = 180.0

    def draw_births(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw positions in kpc and velocities in kpc/Myr, each of shape (3, pulsar)."""
        x, y = self.scale * self._draw_planar_positions(count, rng)
        z = self.birth_height_kpc * _draw_laplace(count, rng)
        velocity = self.kick_km_s / KPC_PER_MYR_IN_KM_S * _draw_laplace((3, count), rng)
        radius = np.sqrt(x * x + y * y)
        angular_velocity = compute_circular_velocity(radius) / radius
        velocity[0] += angular_velocity * y
        velocity[1] -= angular_velocity * x
        return np.array([x, y, z]), velocity

    def draw_positions(self, age_yr: Floats, rng: np.random.Generator) -> Floats:
        """Draw present positions, by integrating an independent orbit for each age."""
        return integrate_orbits(*self.draw_births(len(age_yr), rng), age_yr / 1e6)

    def _draw_planar_positions(self, count: int, rng: np.random.Generator) -> Floats:
        radius = _draw_birth_radii(count, rng)
        if self.arms == "none":
            return _to_cartesian(radius, _draw_angles(count, rng))
        winding, inner_kpc, phase = np.array(_ARMS[self.arms], float32).T
        arm = rng.integers(len(phase), size=count)
        angle = winding[arm] * np.log(radius) + (phase - winding * np.log(inner_kpc))[arm]
        # The blur of Faucher-Giguere & Kaspi (2006), which dissolves the arms near the centre.
        angle += _draw_angles(count, rng) * np.exp(-0.35 * radius)
        shift = 0.07 * radius * rng.standard_normal(count, float32)
        return _to_cartesian(radius, angle) + _to_cartesian(shift, _draw_angles(count, rng))


def to_sky_coordinates(position_kpc: Floats) -> tuple[Floats, Floats, Floats]:
    """Convert to Galactic longitude (-180 to 180) and latitude in degrees, and distance in kpc."""
    x, y, z = position_kpc[0], SUN_KPC - position_kpc[1], position_kpc[2]
    planar2 = x * x + y * y
    longitude = np.arctan2(x, y) * (180 / np.pi)
    latitude = np.arctan2(z, np.sqrt(planar2)) * (180 / np.pi)
    return longitude, latitude, np.sqrt(planar2 + z * z)


def _draw_birth_radii(count: int, rng: np.random.Generator) -> Floats:
    """Draw r / kpc from r (r + 0.55)^1.64 exp(-4.01 r / 9.05) (Yusifov & Kucuk 2004).

    That is a gamma distribution in r + 0.55, thinned by r / (r + 0.55).
    """
    radii = np.empty(0, float32)
    while len(radii) < count:
        batch_size = int(1.12 * (count - len(radii))) + 16
        shifted = 9.05 / 4.01 * rng.standard_gamma(3.64, batch_size, float32)
        radii = np.append(radii, shifted[shifted * rng.random(batch_size, float32) > 0.55] - 0.55)
    return radii[:count]


def _draw_laplace(shape: int | tuple[int, int], rng: np.random.Generator) -> Floats:
    # Twice as fast as Generator.laplace, which takes a logarithm for each value.
    return np.copysign(rng.standard_exponential(shape, float32), rng.random(shape, float32) - 0.5)


def _draw_angles(count: int, rng: np.random.Generator) -> Floats:
    return 2 * np.pi * rng.random(count, float32)


def _to_cartesian(radius: Floats, angle: Floats) -> Floats:
    return radius * np.array([np.cos(angle), np.sin(angle)])
