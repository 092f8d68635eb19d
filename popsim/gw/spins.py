"""The fiducial spin model: uniform magnitudes and isotropic directions."""

from itertools import pairwise

import numpy as np

from popstudy.popsim.arrays import Floats

MAX_SPIN = 0.99
_QUADRATURE_NODES = 16


def compute_log_chi_eff_density(chi_eff: Floats, q: Floats, max_spin: float | Floats) -> Floats:
    """Compute ln p(chi_eff | q), where chi_eff = (s1 + q s2) / (1 + q).

    `max_spin` is a scalar, a pair, or one pair per value. An aligned component s, in units of its
    maximum, has density -ln|s| / 2. The convolution is integrated piecewise between the
    singularities.
    """
    # The maximum contribution of each spin to chi_eff.
    amplitudes = max_spin * np.column_stack([np.ones_like(q), q]) / (1 + q)[:, None]
    max_amplitude = amplitudes.max(axis=1)
    ratio = np.maximum(amplitudes.min(axis=1) / max_amplitude, 1e-9)
    scaled_chi_eff = np.minimum(np.abs(chi_eff) / max_amplitude, (1 - 1e-6) * (1 + ratio))
    low = np.maximum((scaled_chi_eff - 1) / ratio, -1)
    edges = [low, np.maximum(low, 0), np.minimum(scaled_chi_eff / ratio, 1), np.ones_like(low)]
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
    density = np.zeros_like(scaled_chi_eff)
    for start, end in pairwise(edges):
        for node, weight in zip(nodes, weights, strict=True):
            # This substitution concentrates the nodes at both singularities.
            second = start + (end - start) * (2 + 3 * node - node**3) / 4
            first = scaled_chi_eff - ratio * second
            logs = np.log(np.abs(first) + 1e-300) * np.log(np.abs(second) + 1e-300)
            density += weight * (end - start) * 0.75 * (1 - node**2) * logs / 4
    return np.log(density / max_amplitude)
