"""Extreme deconvolution against astroML and pyGMMis: pip install astroML pygmmis

All start from ten steps of scikit-learn's ordinary EM, which astroML runs itself, and stop when
ln L gains less than 0.001. pyGMMis runs its tasks in this process, which avoids its pickling cost.
"""

from collections.abc import Iterator
from multiprocessing.pool import ThreadPool
from unittest import mock

import numpy as np
from sklearn.mixture import GaussianMixture

from benchmarks.harness import Comparison, MissingPeerError, measure_cpu_seconds
from popstudy.inference.mixture.data import StandardisedPoints
from popstudy.inference.mixture.model import Mixture, fit_mixture

SIZE = 2000
TOLERANCE = 1e-3
TRUTH = Mixture(
    weights=np.array([0.5, 0.3, 0.2]),
    means=np.array([[0.0, 0.0], [3.0, 1.0], [0.5, 3.5]]),
    covariances=np.array([[[1, 0.5], [0.5, 1]], [[0.5, -0.2], [-0.2, 1]], [[1, 0], [0, 0.3]]]),
)


def compare() -> Iterator[Comparison]:
    try:
        import pygmmis
        from astroML.density_estimation import XDGMM
    except ImportError as missing:
        raise MissingPeerError("Run: pip install astroML pygmmis") from missing

    rng = np.random.default_rng(0)
    errors = rng.uniform(0.3, 0.9, (SIZE, 2))
    points, noise = rng.normal(TRUTH.draw(SIZE, rng)[0], errors), errors[..., None] ** 2 * np.eye(2)

    def fit_initial() -> Mixture:
        model = GaussianMixture(len(TRUTH), max_iter=10, random_state=0).fit(points)
        return Mixture(weights=model.weights_, means=model.means_, covariances=model.covariances_)

    def fit_popstudy() -> Mixture:
        data = StandardisedPoints.from_points(points, noise)
        initial = fit_initial().rescale(-data.origin / data.scale, 1 / data.scale)
        return fit_mixture(data, initial, tolerance=TOLERANCE).mixture.rescale(
            data.origin, data.scale
        )

    def fit_astroml() -> Mixture:
        model = XDGMM(len(TRUTH), max_iter=10_000, tol=TOLERANCE, random_state=0).fit(points, noise)
        return Mixture(weights=model.alpha, means=model.mu, covariances=model.V)

    def fit_pygmmis() -> Mixture:
        initial, model = fit_initial(), pygmmis.GMM(K=len(TRUTH), D=2)
        model.amp[:], model.mean[:], model.covar[:] = (
            initial.weights,
            initial.means,
            initial.covariances,
        )
        relative = TOLERANCE / abs(our_score)
        with mock.patch("multiprocessing.Pool", lambda: ThreadPool(1)):
            pygmmis.fit(model, points, covar=noise, init_method="none", tol=relative)
        return Mixture(weights=model.amp, means=model.mean, covariances=model.covar)

    ours, mixture = measure_cpu_seconds(fit_popstudy)
    our_score = mixture.compute_log_density(points, noise).sum()
    for name, peer in (("pyGMMis", fit_pygmmis), ("astroML", fit_astroml)):
        theirs, mixture = measure_cpu_seconds(peer, repeats=2)
        gain = our_score - mixture.compute_log_density(points, noise).sum()
        yield Comparison(
            work=f"Extreme deconvolution, {SIZE} points and {len(TRUTH)} Gaussians",
            peer=name,
            ours=ours,
            theirs=theirs,
            agreement=f"our ln L is higher by {gain:.3f}",
            agrees=-0.01 < gain < 0.5,
        )
