"""The components of a synthesis model, the presets of Igoshev & Popov (2013), and overrides."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.pulsars.birth import BirthDistribution
from popstudy.popsim.pulsars.electrons import NE2001, ElectronModel, UniformElectrons
from popstudy.popsim.pulsars.emission import Emission
from popstudy.popsim.pulsars.galaxy import Galaxy
from popstudy.popsim.pulsars.spin import ConstantField, ExponentialDecay, FieldModel, HallDecay
from popstudy.popsim.pulsars.survey import Survey

ModelName = Literal["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"]


@dataclass(frozen=True, kw_only=True)
class Model:
    """The components that determine which pulsars are detected. The defaults are Model I."""

    populations: tuple[BirthDistribution, ...] = (BirthDistribution(),)
    max_age_yr: float = 5e8
    field_law: FieldModel = field(default_factory=ConstantField)
    emission: Emission = field(default_factory=Emission)
    galaxy: Galaxy = field(default_factory=Galaxy)
    electrons: ElectronModel = field(default_factory=NE2001)
    survey: Survey = field(default_factory=Survey)


# VIII and IX approximate the numerical magneto-thermal models of Popov et al. (2010).
_POPOV = BirthDistribution(period_mean_s=0.25, period_sd_s=0.1)
_NO_DEATH_LINE = Emission(death_line=0)

MODELS: dict[ModelName, Model] = {
    "I": Model(),
    "II": Model(electrons=UniformElectrons()),
    "III": Model(field_law=ExponentialDecay()),
    "IV": Model(electrons=UniformElectrons(), galaxy=Galaxy(arms="none")),
    "V": Model(electrons=UniformElectrons(), galaxy=Galaxy(scale=3)),
    "VI": Model(
        populations=(
            BirthDistribution(name="fast", share=2, period_mean_s=0.02, period_sd_s=0.02),
            BirthDistribution(name="slow", share=1, period_mean_s=0.2, period_sd_s=0.05),
        )
    ),
    "VII": Model(
        populations=(
            BirthDistribution(name="low-field", log_field_mean=11.2, log_field_sd=0.2),
            BirthDistribution(name="high-field", log_field_mean=12.9, log_field_sd=0.2),
        )
    ),
    "VIII": Model(populations=(_POPOV,), emission=_NO_DEATH_LINE),
    "IX": Model(
        # Their mean of 13.25 is of the polar field, which is twice the equatorial one.
        populations=(_POPOV.model_copy(update={"log_field_mean": 12.95, "log_field_sd": 0.6}),),
        field_law=HallDecay(),
        emission=_NO_DEATH_LINE,
    ),
}
Options = Mapping[str, Any]

# For each component, a map from the source's options to its attributes.
_COMPONENT_OPTIONS = {
    "field_law": {
        "decay_timescale_yr": "timescale_yr",
        "hall_timescale_yr": "hall_timescale_yr",
        "field_floor_gauss": "floor_gauss",
    },
    "emission": {
        "death_line": "death_line",
        "beaming": "beaming",
        "luminosity_mjy_kpc2": "luminosity_mjy_kpc2",
        "luminosity_period_index": "period_index",
        "luminosity_pdot_index": "period_derivative_index",
        "luminosity_scatter_dex": "scatter_dex",
        "spectral_index": "spectral_index",
        "duty_cycle": "duty_cycle",
    },
    "galaxy": {
        "arms": "arms",
        "galaxy_scale": "scale",
        "birth_height_kpc": "birth_height_kpc",
        "kick_km_s": "kick_km_s",
    },
    "electrons": {"dm_per_kpc": "dm_per_kpc"},
}
# The components that an option of the same name replaces.
_COMPONENT_TYPES: dict[str, dict[str, type]] = {
    "field_law": {"constant": ConstantField, "exponential": ExponentialDecay, "hall": HallDecay},
    "electrons": {"ne2001": NE2001, "uniform": UniformElectrons},
}
# Each mean, the option that separates two populations in it, and the names of those populations.
_SEPARATIONS = (
    ("period_mean_s", "period_separation_s", ("fast", "slow")),
    ("log_field_mean", "log_field_separation", ("low-field", "high-field")),
)


def apply_options(preset: Model, options: Options) -> Model:
    """Return `preset`, overridden by each option that is not None."""
    overrides = {name: value for name, value in options.items() if value is not None}
    parts = {x: _configure_component(x, getattr(preset, x), overrides) for x in _COMPONENT_OPTIONS}
    return replace(
        preset,
        populations=_configure_populations(preset, overrides),
        max_age_yr=overrides.get("max_age_yr", preset.max_age_yr),
        survey=Survey.model_validate(overrides.get("survey", preset.survey)),
        **parts,
    )


def _configure_component(name: str, preset: Any, overrides: Options) -> Any:
    component = _COMPONENT_TYPES[name][overrides[name]]() if name in overrides else preset
    for option, attribute in _COMPONENT_OPTIONS[name].items():
        if option not in overrides:
            continue
        if attribute in vars(component):
            component = replace(component, **{attribute: overrides[option]})
        elif name not in overrides:  # a component that the user set may vary in a sweep
            raise InputError(
                f"{option} has no effect on this model's {name}. "
                f"Set {name} too, to one of: {', '.join(_COMPONENT_TYPES[name])}."
            )
    return component


def _configure_populations(preset: Model, overrides: Options) -> tuple[BirthDistribution, ...]:
    declared = overrides.get("populations", preset.populations)
    rows = [BirthDistribution.model_validate(population).model_dump() for population in declared]
    for mean, separation, names in _SEPARATIONS:
        if separation in overrides:
            rows = [rows[0] | {"name": name} for name in names] if len(rows) == 1 else rows
            _validate_pair(rows, separation)
        means = np.array([row[mean] for row in rows])
        midpoint = (means.min() + means.max()) / 2
        if separation in overrides:
            order = np.argsort(means, kind="stable")
            means[order] = midpoint + overrides[separation] * np.array([-0.5, 0.5])
        means += overrides.get(mean, midpoint) - midpoint
        rows = [row | {mean: float(value)} for row, value in zip(rows, means, strict=True)]
    if "first_share" in overrides:
        _validate_pair(rows, "first_share")
        rows[0]["share"], rows[1]["share"] = overrides["first_share"], 1 - overrides["first_share"]
    widths = {x: overrides[x] for x in ("period_sd_s", "log_field_sd") if x in overrides}
    try:
        populations = tuple(BirthDistribution(**(row | widths)) for row in rows)
    except ValidationError as error:
        details = error.errors()[0]
        raise InputError(
            f"These options give a population a {details['loc'][0]} of {details['input']:g}. "
            f"{details['msg']}: change the mean or reduce the separation."
        ) from None
    return _merge_identical(populations)


def _validate_pair(rows: list[dict[str, Any]], option: str) -> None:
    if len(rows) != 2:
        raise InputError(f"{option} needs two birth populations, but this model has {len(rows)}.")


def _merge_identical(populations: tuple[BirthDistribution, ...]) -> tuple[BirthDistribution, ...]:
    """Merge identically distributed populations, as at a separation of 0, into one true class."""
    unnamed = {x.model_copy(update={"name": "pulsars", "share": 1}) for x in populations}
    if len(populations) > 1 and len(unnamed) == 1:
        return tuple(unnamed)
    names = [population.name for population in populations]
    if len(set(names)) < len(names):
        raise InputError(f"`populations` need distinct names, but got {names}.")
    return populations
