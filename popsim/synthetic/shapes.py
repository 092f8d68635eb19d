"""The source `shapes`: unimodal, non-Gaussian populations.

Each has one mode or one plateau, so finding two populations in it is a false positive.
"""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.truth import Truth

Shape = Literal[
    "normal",
    "skew-normal",
    "log-normal",
    "half-normal",
    "student-t",
    "laplace",
    "plummer",
    "uniform",
    "step",
    "ball",
    "uniform-normal",
    "strip",
    "banana",
    "funnel",
    "half-ring",
    "arc",
    "shell",
]
_Sampler = Callable[[np.random.Generator, int, int], Floats]  # (rng, size, dimensions) -> points


def simulate_shapes(
    rng: np.random.Generator,
    *,
    shape: Annotated[Shape, Field(description="The distribution.")] = "log-normal",
    size: Annotated[int, Field(ge=1, le=10_000_000, description="Number of objects.")] = 200,
    dimensions: Annotated[int, Field(ge=1, le=100, description="Number of coordinates.")] = 2,
) -> Catalogue:
    """One population that is skewed, heavy-tailed, flat or curved.

    Shapes in any dimension: "normal"; "skew-normal" (shape 4 along the first axis); "log-normal"
    (sigma 0.7); "half-normal"; "student-t" (3 degrees of freedom); "laplace"; "plummer" (a Plummer
    sphere, projected below three dimensions); "uniform" (a cube); "step" (a cube, 4.3 times denser
    in its first fifth); "ball".

    In two or more: "uniform-normal"; "strip" (slanted, with aspect ratio 50); "banana" (y = x^2 /
    2, with scatter 0.4); "funnel" (Neal's, of width exp(x / 2), where x has sigma 1.5);
    "half-ring", "arc" (270 degrees) and "shell" (a hollow sphere), each filled within 15% of its
    radius.

    Examples
    --------
    >>> popstudy.simulate("shapes", seed=0, shape="banana", size=500)
    <Catalogue of 500 objects in (x1, x2), with truth>
    """
    if shape in _MULTIVARIATE_SAMPLERS and dimensions < 2:
        raise InputError(f"`shape` = {shape!r} needs `dimensions` >= 2, but got {dimensions}.")
    points = (_SAMPLERS | _MULTIVARIATE_SAMPLERS)[shape](rng, size, dimensions)
    truth = Truth(labels=np.zeros(size, int), classes=(shape,), fractions=np.ones(1), points=points)
    return Catalogue(points=points, truth=truth)


def _draw_directions(rng: np.random.Generator, size: int, dimensions: int) -> Floats:
    points = rng.standard_normal((size, dimensions))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _pad_with_normals(rng: np.random.Generator, dimensions: int, *columns: Floats) -> Floats:
    """Append standard normal columns to `columns`, up to `dimensions`."""
    padding = rng.standard_normal((len(columns[0]), dimensions - len(columns)))
    return np.column_stack([*columns, padding])


def _draw_student_t(rng: np.random.Generator, size: int, dimensions: int, dof: int = 3) -> Floats:
    scales = np.sqrt(dof / rng.chisquare(dof, (size, 1)))
    return scales * rng.standard_normal((size, dimensions))


def _draw_skew_normal(rng: np.random.Generator, size: int, dimensions: int) -> Floats:
    first, second = rng.standard_normal((2, size))
    return _pad_with_normals(rng, dimensions, (4 * np.abs(first) + second) / np.sqrt(17))


def _draw_step(rng: np.random.Generator, size: int, dimensions: int) -> Floats:
    points = rng.random((size, dimensions))
    points[rng.random(size) < 0.4, 0] /= 5
    return points


def _draw_strip(rng: np.random.Generator, size: int, dimensions: int) -> Floats:
    points = rng.random((size, dimensions))
    along, across = 50 * points[:, 0], points[:, 1].copy()
    points[:, 0], points[:, 1] = 0.8 * along - 0.6 * across, 0.6 * along + 0.8 * across
    return points


def _draw_banana(rng: np.random.Generator, size: int, dimensions: int) -> Floats:
    x = rng.standard_normal(size)
    return _pad_with_normals(rng, dimensions, x, rng.normal(x**2 / 2, 0.4))


def _draw_funnel(rng: np.random.Generator, size: int, dimensions: int) -> Floats:
    points = rng.standard_normal((size, dimensions))
    points[:, 0] *= 1.5
    points[:, 1:] *= np.exp(points[:, :1] / 2)
    return points


def _make_arc_sampler(degrees: float) -> _Sampler:
    def draw(rng: np.random.Generator, size: int, dimensions: int) -> Floats:
        radius, angle = rng.uniform(0.85, 1.15, size), np.radians(rng.uniform(0, degrees, size))
        return _pad_with_normals(rng, dimensions, radius * np.cos(angle), radius * np.sin(angle))

    return draw


_SAMPLERS: dict[str, _Sampler] = {
    "normal": lambda rng, n, d: rng.standard_normal((n, d)),
    "skew-normal": _draw_skew_normal,
    "log-normal": lambda rng, n, d: rng.lognormal(0, 0.7, (n, d)),
    "half-normal": lambda rng, n, d: np.abs(rng.standard_normal((n, d))),
    "student-t": _draw_student_t,
    "laplace": lambda rng, n, d: rng.laplace(size=(n, d)),
    # The density (1 + r^2)^(-5/2) is that of a Student t with 2 degrees of freedom.
    "plummer": lambda rng, n, d: _draw_student_t(rng, n, d, dof=2) / np.sqrt(2),
    "uniform": lambda rng, n, d: rng.random((n, d)),
    "step": _draw_step,
    "ball": lambda rng, n, d: rng.random((n, 1)) ** (1 / d) * _draw_directions(rng, n, d),
}
_MULTIVARIATE_SAMPLERS: dict[str, _Sampler] = {
    "uniform-normal": lambda rng, n, d: _pad_with_normals(rng, d, rng.random(n)),
    "strip": _draw_strip,
    "banana": _draw_banana,
    "funnel": _draw_funnel,
    "half-ring": _make_arc_sampler(180),
    "arc": _make_arc_sampler(270),
    "shell": lambda rng, n, d: rng.uniform(0.85, 1.15, (n, 1)) * _draw_directions(rng, n, d),
}
