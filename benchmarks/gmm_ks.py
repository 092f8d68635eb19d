"""The whole `gmm-ks` search against the same procedure on scikit-learn and a NumPy KS statistic.

The peer is the method itself with its two kernels replaced, so it prunes the search identically.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from unittest import mock

import numpy as np
from sklearn.mixture import GaussianMixture

from benchmarks.harness import Comparison, measure_cpu_seconds
from popstudy.clustering.methods.gmm import fit_gmm_ks
from popstudy.inference.ks.statistic import ks_statistic
from popstudy.inference.mixture import ks_search
from popstudy.inference.mixture.data import RIDGE, StandardisedPoints
from popstudy.inference.mixture.model import Mixture, MixtureFit, fit_mixture
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.pulsars.source import simulate_pulsars

CATALOGUE_COUNT = 2
MIN_MEMBERS = 10


@dataclass(frozen=True)
class NumpySample:
    """A replacement for `SortedSample`. It assumes no ties, and caches its self-counts."""

    columns: Floats
    self_counts: Ints

    @classmethod
    def from_points(cls, points: Floats) -> NumpySample:
        columns = np.ascontiguousarray(points.T)
        return cls(columns, count_quadrants(columns, columns))

    def compute_distance(self, other: NumpySample) -> float:
        maxima = [
            np.abs(first.self_counts - count_quadrants(first.columns, second.columns)).max()
            for first, second in ((self, other), (other, self))
        ]
        return np.mean(maxima) / self.columns.shape[1]


def build_numpy_distance(samples: list[Floats]) -> Callable[[int, int], float]:
    prepared = [NumpySample.from_points(sample) for sample in samples]
    return lambda i, j: prepared[i].compute_distance(prepared[j])


def count_quadrants(origins: Floats, columns: Floats) -> Ints:
    both = ((columns[0] < origins[0, :, None]) & (columns[1] < origins[1, :, None])).sum(axis=1)
    left, below = (
        np.sort(axis).searchsorted(at) for axis, at in zip(columns, origins, strict=True)
    )
    total = columns.shape[1] - (origins is columns)
    return np.array([both, left - both, below - both, total - left - below + both])


def compute_variance_floor(data: StandardisedPoints, initial: Mixture) -> float:
    """Return the variance that our ridge adds to a Gaussian of average size."""
    return RIDGE * len(initial) / data.size


def fit_scikit_learn(data: StandardisedPoints, initial: Mixture) -> MixtureFit:
    """Replace `fit_mixture`. It stops sooner: when one step, not three, gains under 0.001."""
    model = GaussianMixture(
        len(initial),
        tol=1e-3 / data.size,
        reg_covar=compute_variance_floor(data, initial),
        max_iter=10_000,
        weights_init=initial.weights / initial.weights.sum(),
        means_init=initial.means,
        precisions_init=np.linalg.inv(initial.covariances),
    ).fit(data.points)
    total = model.lower_bound_ * data.size
    return MixtureFit(
        data=data,
        mixture=Mixture(weights=model.weights_, means=model.means_, covariances=model.covariances_),
        objective=total,
        log_likelihood=total - data.size * np.log(data.scale).sum(),
        converged=model.converged_,
    )


def compare() -> Iterator[Comparison]:
    catalogues = [
        simulate_pulsars(np.random.default_rng(seed), size=905) for seed in range(CATALOGUE_COUNT)
    ]
    peer_fits: list[tuple[Mixture, MixtureFit]] = []

    def search() -> None:
        for catalogue in catalogues:
            fit_gmm_ks(catalogue, np.random.default_rng(0), draws=0)

    def record_fit(data: StandardisedPoints, initial: Mixture) -> MixtureFit:
        peer_fits.append((initial, fit_scikit_learn(data, initial)))
        return peer_fits[-1][1]

    ours, _ = measure_cpu_seconds(search)
    with (
        mock.patch.object(ks_search, "fit_mixture", record_fit),
        mock.patch.object(ks_search, "build_pairwise_distance", build_numpy_distance),
    ):
        theirs, _ = measure_cpu_seconds(search, repeats=1)

    # On very few points the likelihood only measures how far each side lets a Gaussian shrink.
    pairs = [(fit_mixture(their_fit.data, initial), their_fit) for initial, their_fit in peer_fits]
    gains = np.array(
        [
            our_fit.log_likelihood - their_fit.log_likelihood
            for our_fit, their_fit in pairs
            if min(count_min_members(our_fit), count_min_members(their_fit)) >= MIN_MEMBERS
        ]
    )
    match_rate = np.mean(gains > -0.05)
    # So all starts are compared with our ridge lowered to their floor on variances.
    floor_gains = np.array(
        [
            fit_mixture(
                peer.data, initial, ridge=compute_variance_floor(peer.data, initial)
            ).log_likelihood
            - peer.log_likelihood
            for initial, peer in peer_fits
        ]
    )
    first, second = (catalogue.points for catalogue in catalogues[:2])
    mismatch = abs(
        ks_statistic(first, second)
        - NumpySample.from_points(first).compute_distance(NumpySample.from_points(second))
    )
    yield Comparison(
        work="The whole gmm-ks search, 905 pulsars of Model I",
        peer="scikit-learn and a vectorised NumPy KS",
        ours=ours / CATALOGUE_COUNT,
        theirs=theirs / CATALOGUE_COUNT,
        agreement=f"from the same starts our ln L is higher by {gains.mean():.2f} on average, and "
        f"within 0.05 or higher in {match_rate:.0%} of the {len(gains)} (of {len(pairs)}) that "
        f"leave every Gaussian {MIN_MEMBERS} members; with their floor on variances, higher by "
        f"{floor_gains.mean():.2f}, and as good in {np.mean(floor_gains > -0.05):.0%} of all; "
        f"the KS statistics differ by {mismatch:.0e}",
        agrees=min(gains.mean(), floor_gains.mean()) >= 0
        and match_rate >= 0.9
        and mismatch < 1e-12,
    )


def count_min_members(fit: MixtureFit) -> float:
    return fit.mixture.weights.min() * fit.data.size
