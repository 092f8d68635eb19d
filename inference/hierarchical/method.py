"""The method `hierarchical`."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from popstudy.inference.estimates import Estimates
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.gw.parameters import MASS_MODEL_PARAMETERS, MassModelName


def fit_hierarchical(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    population: Annotated[
        MassModelName | Callable[..., Any],
        Field(
            description="A mass model, or a log-density as file.py:function. Its parameters are "
            "options too, each a number or a prior: "
            f"{', '.join(MASS_MODEL_PARAMETERS['power-law-peak'])}."
        ),
    ] = "power-law-peak",
    kappa: Annotated[
        float | str | None,
        Field(description="The rate grows as (1 + z)^kappa. With redshifts: uniform(-6, 6)."),
    ] = None,
    ranges: Annotated[
        dict[str, tuple[float, float]] | None,
        Field(description="The support of a custom density, such as {x = [0, inf]}."),
    ] = None,
    draws: Annotated[int, Field(ge=20, le=100_000, description="Minimum posterior draws.")] = 1000,
    correct_selection: Annotated[
        bool, Field(description="Use the catalogue's injections, if it has any.")
    ] = True,
    **parameters: float | str,
) -> Estimates:
    """Fit a parametric population, allowing for the catalogue's errors, limits and selection.

    Return draws of the free parameters and, if the injections have a unit, of `rate`.
    """
    from popstudy.inference.hierarchical.fit import MAX_USABLE_ERROR, fit_problem
    from popstudy.inference.hierarchical.problem import build_problem

    parameters |= {} if kappa is None else {"kappa": kappa}
    options: dict[str, Any] = {"ranges": ranges or {}, "correct_selection": correct_selection}
    for factor in (1, 10):
        problem = build_problem(
            catalogue, population, parameters, rng, oversample=factor, **options
        )
        estimates = fit_problem(problem, rng, draws)
        if estimates.diagnostics.get("sample_noise", 0) <= MAX_USABLE_ERROR:
            break
    return estimates
