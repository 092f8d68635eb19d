"""Classes of compact binaries, as maps from three uniforms to (ln m1, ln m2, chi_eff).

The built-in classes approximate the StarTrack population of Mandel et al. 2017, in solar masses.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.quasi_random import invert_truncated_normal_cdf
from popstudy.popsim.truth import Truth

MASS_CLASSES = ("NS-NS", "NS-BH", "BH-BH")
CHANNELS = ("isolated", "dynamical")
DEFAULT_CLASS_WEIGHTS = {"NS-NS": 1, "NS-BH": 1, "BH-BH": 2, "isolated": 1, "dynamical": 1}
MAX_NS_MSUN = 2.0
MIN_BH_MSUN = 5.0
SPIN_SIGMA = 0.1


class BinaryClass(Hashable, Protocol):
    """A class of binaries."""

    def transform(self, uniforms: Floats) -> Floats:
        """Map (3, object) uniforms to (object, 3) true values."""


@dataclass(frozen=True, kw_only=True)
class StarTrackClass:
    """A built-in class. The two `CHANNELS` have the masses of BH-BH, and differ in spin."""

    name: str
    gap_msun: float = MIN_BH_MSUN - MAX_NS_MSUN
    spin_offset: float = 0.4

    def transform(self, uniforms: Floats) -> Floats:
        """Map (3, object) uniforms to (object, 3) true values."""
        m1_uniforms, m2_uniforms, spin_uniforms = uniforms
        # The gap rescales all black-hole masses by one factor.
        bh_scale = (MAX_NS_MSUN + self.gap_msun) / MIN_BH_MSUN
        if self.name == "NS-NS":
            m1 = invert_truncated_normal_cdf(m1_uniforms, 1.35, 0.15, 1.1, MAX_NS_MSUN)
            m2 = invert_truncated_normal_cdf(m2_uniforms, 1.2, 0.1, 1.1, m1)
        elif self.name == "NS-BH":
            m1 = bh_scale * _invert_log_normal_cdf(m1_uniforms, 9, 0.3, 5.5, 25)
            m2 = invert_truncated_normal_cdf(m2_uniforms, 1.6, 0.25, 1.1, MAX_NS_MSUN)
        else:
            m1 = _invert_log_normal_cdf(m1_uniforms, 22, 0.5, 6, 80)
            min_q = np.maximum(0.35, MIN_BH_MSUN / m1)
            q = invert_truncated_normal_cdf(m2_uniforms, 0.8, 0.13, min_q, 1)
            m1, m2 = bh_scale * m1, bh_scale * m1 * q
        mean_spin = self.spin_offset if self.name == "isolated" else 0.0
        chi_eff = invert_truncated_normal_cdf(spin_uniforms, mean_spin, SPIN_SIGMA, -1, 1)
        return np.column_stack([np.log(m1), np.log(m2), chi_eff])


def _invert_log_normal_cdf(uniforms: Floats, median: float, sigma: float, *bounds: float) -> Floats:
    return np.exp(invert_truncated_normal_cdf(uniforms, np.log(median), sigma, *np.log(bounds)))


@dataclass(frozen=True, kw_only=True, eq=False)
class BinaryPopulation:
    """Classes and their astrophysical fractions."""

    classes: Mapping[str, BinaryClass]
    fractions: Floats
    dimensions: int  # 2, or 3 with chi_eff

    def draw(self, size: int, rng: np.random.Generator) -> Truth:
        """Draw the classes and true values of `size` binaries."""
        labels = rng.choice(len(self.classes), size, p=self.fractions)
        uniforms = rng.random((3, size))
        points = np.empty((size, self.dimensions))
        for label, binary_class in enumerate(self.classes.values()):
            members = labels == label
            points[members] = binary_class.transform(uniforms[:, members])[:, : self.dimensions]
        names = tuple(self.classes)
        return Truth(labels=labels, classes=names, fractions=self.fractions, points=points)
