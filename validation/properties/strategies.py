"""Hypothesis strategies for property-based tests of clustering methods.

Each shrinks towards its simplest case: few objects, one spherical class, no complications.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from popstudy.popsim.catalogue import Catalogue, Samples
from popstudy.popsim.synthetic.gaussians import simulate_gaussians

SAMPLES_PER_OBJECT = 50


def ratios(
    *, min_classes: int = 1, max_classes: int = 4, max_part: int = 50
) -> st.SearchStrategy[str]:
    """Generate ratios of classes, such as "1:5:50".

    Parameters
    ----------
    min_classes, max_classes : int
        The minimum and maximum number of classes.
    max_part : int
        The largest term of a ratio. The smallest is 1.

    Returns
    -------
    SearchStrategy of str
    """
    parts = st.lists(st.integers(1, max_part), min_size=min_classes, max_size=max_classes)
    return parts.map(lambda numbers: ":".join(map(str, numbers)))


@st.composite
def mixtures(
    draw: st.DrawFn,
    *,
    ratio: st.SearchStrategy[str] | None = None,
    dimensions: int | None = None,
    min_separation: int = 0,
) -> dict[str, Any]:
    """Generate options of the source `gaussians`: `ratio`, `means` and `covariances`.

    No class has a sigma above 1 in any direction.

    Parameters
    ----------
    ratio : SearchStrategy of str, optional
        The classes' ratios. By default, those of `ratios` with terms up to 10.
    dimensions : int, optional
        The number of coordinates. By default there are one to three.
    min_separation : int
        The minimum distance between two means.

    Returns
    -------
    SearchStrategy of dict
    """
    parts = draw(ratios(max_part=10) if ratio is None else ratio)
    dimensions = dimensions or draw(st.integers(1, 3))
    means, covariances = [[0] * dimensions], []
    for _ in range(parts.count(":")):
        step = draw(st.integers(min_separation, min_separation + 12))
        means.append([means[-1][0] + step, *(draw(st.integers(-8, 8)) for _ in means[0][1:])])
    for _ in means:
        widths = np.array([draw(st.sampled_from([1, 0.5, 0.2])) for _ in range(dimensions)])
        correlation = draw(st.sampled_from([0, 0.5, 0.9]))
        correlations = np.where(np.eye(dimensions), 1.0, correlation)
        correlations /= np.linalg.eigvalsh(correlations)[-1]
        covariances.append((correlations * np.outer(widths, widths)).tolist())
    return {"ratio": parts, "means": means, "covariances": covariances}


@st.composite
def catalogues(
    draw: st.DrawFn,
    *,
    mixture: st.SearchStrategy[dict[str, Any]] | None = None,
    min_size: int = 10,
    max_size: int = 100,
    errors: bool = False,
    samples: bool = False,
    rounded: bool = False,
    limits: bool = False,
    weights: bool = False,
    awkward: bool = True,
) -> Catalogue:
    """Generate catalogues from the source `gaussians`, with their truth.

    Parameters
    ----------
    mixture : SearchStrategy of dict, optional
        The populations. By default, those of `mixtures`.
    min_size, max_size : int
        The minimum and maximum number of objects.
    errors, samples : bool
        Whether objects have measurement errors, and posterior samples as well.
    rounded : bool
        Whether values are rounded, to steps of 0.1 to 1.
    limits : bool
        Whether 10% to 50% of the first coordinate are upper limits.
    weights : bool
        Whether completeness varies by a factor of 2 or 10, with weights that correct for it.
    awkward : bool
        Whether some have duplicates, an extreme outlier, or columns on very different scales.

    Returns
    -------
    SearchStrategy of Catalogue

    Examples
    --------
    >>> censored = popstudy.strategies.catalogues(limits=True, rounded=True, max_size=50)
    """
    options = draw(mixtures() if mixture is None else mixture)
    size = draw(st.integers(min_size, max_size))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    error = draw(st.sampled_from([0.1, 0.5])) if errors or samples else 0
    if rounded:
        options = options | {"rounding": draw(st.sampled_from([0.1, 0.5, 1.0]))}
    if limits:
        fraction, scatter = (
            draw(st.sampled_from([0.1, 0.3, 0.5])),
            draw(st.sampled_from([0.0, 1.0])),
        )
        options = options | {"censored": fraction, "limit_scatter": scatter}
    if weights:
        options = options | {"thinning": draw(st.sampled_from([2.0, 10.0]))}
    catalogue = simulate_gaussians(rng, size=size, error=error, **options)
    if samples:
        catalogue = replace(catalogue, samples=_draw_posterior_samples(catalogue, rng))
    if awkward and draw(st.booleans()):
        repeats = draw(st.integers(0, size // 2))
        catalogue = catalogue.take(np.maximum(np.arange(size), repeats))
        if draw(st.booleans()):
            catalogue = _add_outlier(catalogue)
        powers = [draw(st.sampled_from([0, 10, -10])) for _ in catalogue.coordinates]
        catalogue = transform_units(catalogue, scale=2.0 ** np.array(powers))
    return catalogue


def transform_units(catalogue: Catalogue, *, scale: Any = 1.0, shift: Any = 0.0) -> Catalogue:
    """Return the catalogue with each coordinate x as x * scale + shift, and no error model."""
    scale, shift = (np.broadcast_to(v, len(catalogue.coordinates)) for v in (scale, shift))

    def transform_field(container: Any, name: str) -> Any:
        values = getattr(container, name, None)
        return container if values is None else replace(container, **{name: values * scale + shift})

    ranges = {
        name: (catalogue.ranges[name][0] * a + b, catalogue.ranges[name][1] * a + b)
        for name, a, b in zip(catalogue.coordinates, scale, shift, strict=True)
        if name in catalogue.ranges
    }
    return replace(
        transform_field(catalogue, "points"),
        errors=None if catalogue.errors is None else catalogue.errors * scale,
        resolution=None if catalogue.resolution is None else catalogue.resolution * scale[:, None],
        samples=transform_field(catalogue.samples, "values"),
        truth=transform_field(catalogue.truth, "points"),
        selection=transform_field(catalogue.selection, "points"),
        measurement=None,
        ranges=ranges,
        ordered=catalogue.ordered and len(set(zip(scale[:2], shift[:2], strict=True))) == 1,
    )


def _draw_posterior_samples(catalogue: Catalogue, rng: np.random.Generator) -> Samples:
    assert catalogue.errors is not None
    indices = np.repeat(np.arange(len(catalogue)), SAMPLES_PER_OBJECT)
    return Samples(
        values=rng.normal(catalogue.points[indices], catalogue.errors[indices]),
        offsets=SAMPLES_PER_OBJECT * np.arange(len(catalogue) + 1),
        log_prior=np.zeros(len(indices)),
    )


def _add_outlier(catalogue: Catalogue) -> Catalogue:
    """Move the last object 100 sigmas from its true value."""
    points, samples = catalogue.points.copy(), catalogue.samples
    points[-1] += 100
    if samples is not None:
        is_last = samples.owners == len(points) - 1
        samples = replace(samples, values=samples.values + 100 * is_last[:, None])
    return replace(catalogue, points=points, samples=samples)
