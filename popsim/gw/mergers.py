"""The source `mergers`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, TypeAdapter

from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw import parameters as gw_parameters
from popstudy.popsim.gw.catalogue import validate_sample_count
from popstudy.popsim.gw.detection import HorizonDetection
from popstudy.popsim.gw.mass_models import tabulate_mass_distribution
from popstudy.popsim.gw.masses import MASS_COORDINATES, MASS_RANGES
from popstudy.popsim.gw.parameters import KAPPA, SPIN_PARAMETERS, MassModelName, Parameter
from popstudy.popsim.tables.options import Texts
from popstudy.popsim.truth import Truth
from popstudy.popsim.user_density import UserDensity

RATE = Parameter("Mergers per Gpc^3 per year, at z = 0.2.", 28.0, (1e-6, 1e9))
NON_MASS_PARAMETERS = {"rate": RATE, "kappa": KAPPA, **SPIN_PARAMETERS}
EFFECTIVE_INJECTIONS_PER_EVENT, MIN_INJECTIONS, MAX_INJECTIONS = 25, 2**17, 2**21
_DEFAULT_PARAMETERS = [*gw_parameters.get_mass_parameters("power-law-peak"), *NON_MASS_PARAMETERS]
_POPULATION_HELP = (
    "The mass model, or file.py:function for a log-density in (ln m1, ln m2). Its parameters are "
    f"options too: {', '.join(_DEFAULT_PARAMETERS)}."
)


def simulate_mergers(
    rng: np.random.Generator,
    *,
    size: Annotated[int, Field(ge=1, le=50_000, description="Detected events.")] = 70,
    population: Annotated[
        MassModelName | Callable[..., Any], Field(description=_POPULATION_HELP)
    ] = "power-law-peak",
    sensitivity: Annotated[Literal["O3", "O4", "O5"], Field(description="Observing run.")] = "O3",
    columns: Annotated[
        Texts, Field(description="One to three coordinates, as in q,chi_eff. Default: ln_m1,ln_m2.")
    ] = None,
    samples: Annotated[int, Field(ge=10, le=100_000, description="Samples per event.")] = 1000,
    injections: Annotated[
        int | None,
        Field(ge=1000, le=20_000_000, description="Injections. Default: 25 effective per event."),
    ] = None,
    **parameters: float,
) -> Catalogue:
    """Black-hole mergers from a parametric population, with posteriors and injections.

    `parameters` default to values like GWTC-3's, and are all stored in `truth.parameters`.
    ``statistics["observing_years"]`` is the time taken to make `size` detections.

    Examples
    --------
    >>> popstudy.simulate("mergers", seed=1, size=20, peak_mean=30).truth.parameters["peak_mean"]
    30.0
    """
    from popstudy.popsim.gw.observatory import DetectedPopulation, Observatory

    validate_sample_count(size, samples)
    values, density = _resolve_population(population, parameters)
    names = tuple(TypeAdapter(Texts).validate_python(columns) or MASS_COORDINATES)
    observatory = Observatory(HorizonDetection(sensitivity), samples, names)
    detected = DetectedPopulation(observatory.detection, density, values)
    catalogue = observatory.measure(detected.draw(size, rng), Truth(parameters=values), rng)
    # The waiting time for the last detection is random, which gives the rate its counting error.
    years = rng.gamma(size) / detected.detections_per_year
    required = EFFECTIVE_INJECTIONS_PER_EVENT * size / detected.efficiency
    power = int(np.ceil(np.log2(np.clip(required, MIN_INJECTIONS, MAX_INJECTIONS))))
    return replace(
        catalogue,
        selection=observatory.build_selection(injections or 2**power, years),  # suits Sobol points
        statistics={**catalogue.statistics, "observing_years": years},
        notes=(
            *catalogue.notes,
            f"These {size} detections took {years:.3g} years at the sensitivity of {sensitivity}, "
            f"which detects {detected.detections_per_year:.3g} per year in this population.",
            f"Unless the method fits it, the merger rate grows as (1 + z)^{KAPPA.value:g}.",
        ),
    )


def _resolve_population(
    population: str | Callable[..., Any], options: Mapping[str, Any]
) -> tuple[dict[str, float], Callable[[Floats, Floats], Floats]]:
    """Return the value of every parameter, and the density in (ln m1, ln m2)."""
    if isinstance(population, str):
        mass_parameters = gw_parameters.get_mass_parameters(population)
        values = _resolve_values({**mass_parameters, **NON_MASS_PARAMETERS}, options, population)
        gw_parameters.validate_mass_range(values["m_min"], values["m_max"])
        mass_values = {name: values[name] for name in mass_parameters}
        return values, tabulate_mass_distribution(population, **mass_values).compute_density

    user, (low, high) = UserDensity(population), MASS_RANGES["ln_m1"]
    user.check_coordinates(MASS_COORDINATES)
    declared = {
        name: Parameter("", x, gw_parameters.UNBOUNDED) for name, x in user.defaults.items()
    }
    values = _resolve_values(NON_MASS_PARAMETERS | declared, options, user.name)

    def compute_density(ln_m1: Floats, ln_m2: Floats) -> Floats:
        log_density = user.compute_log_density(np.column_stack([ln_m1, ln_m2]), values)
        inside = (low <= ln_m2) & (ln_m2 <= ln_m1) & (ln_m1 <= high)
        return np.exp(np.where(inside, log_density, -np.inf))

    return values, compute_density


def _resolve_values(
    parameters: Mapping[str, Parameter], options: Mapping[str, Any], population: str
) -> dict[str, float]:
    gw_parameters.validate_parameter_names(options, parameters, population)
    values = {}
    for name, parameter in parameters.items():
        if not gw_parameters.is_finite_number(value := options.get(name, parameter.value)):
            raise InputError(
                f"The source needs a number for {name}, not {value!r}. To draw it in each "
                "replicate, put it under [prior]."
            )
        values[name] = gw_parameters.validate_parameter_value(name, value, parameter.limits)
    return values
