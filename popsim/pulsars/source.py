"""The source `pulsars`."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.pulsars.birth import BirthDistribution
from popstudy.popsim.pulsars.galaxy import ArmPattern
from popstudy.popsim.pulsars.models import MODELS, Model, ModelName, apply_options
from popstudy.popsim.pulsars.spin import P_PDOT_COORDINATES
from popstudy.popsim.pulsars.survey import Survey
from popstudy.popsim.pulsars.synthesis import estimate_detected_fractions, run_synthesis
from popstudy.popsim.truth import Truth

Number = float | None


def _describe(description: str, **limits: Any) -> Any:
    return Field(description=description, **limits)


# fmt: off
def simulate_pulsars(
    rng: np.random.Generator,
    *,
    size: Annotated[int, _describe("Pulsars detected.", ge=1, le=1_000_000)] = 905,
    model: Annotated[ModelName, _describe(
        "A model of Igoshev & Popov 2013. The options below override it.")] = "I",
    max_age_yr: Annotated[Number, _describe(
        "The oldest age. Pulsars are born at a steady rate.", ge=1, le=1.4e10)] = None,
    populations: Annotated[list[BirthDistribution] | None, _describe(
        "The birth populations, which are the true classes.", min_length=1, max_length=20)] = None,
    period_mean_s: Annotated[Number, _describe(
        "Mean birth period; of several populations, the midpoint.", gt=0, le=100)] = None,
    period_sd_s: Annotated[Number, _describe(
        "Standard deviation of each population's birth period.", ge=0, le=100)] = None,
    period_separation_s: Annotated[Number, _describe(
        "Separation of two mean birth periods; splits a single one.", ge=0, le=100)] = None,
    log_field_mean: Annotated[Number, _describe(
        "Mean log10 birth field in gauss; of several, the midpoint.", ge=7, le=16)] = None,
    log_field_sd: Annotated[Number, _describe(
        "Standard deviation of each population's log10 birth field.", ge=0, le=2)] = None,
    log_field_separation: Annotated[Number, _describe(
        "Separation of two mean log10 fields; splits a single one.", ge=0, le=9)] = None,
    first_share: Annotated[Number, _describe(
        "The fraction of births in the first of two populations.", gt=0, lt=1)] = None,
    field_law: Annotated[Literal["constant", "exponential", "hall"] | None, _describe(
        "How the magnetic field evolves.")] = None,
    decay_timescale_yr: Annotated[Number, _describe(
        "The exponential or Ohmic decay time.", ge=1, le=1e12)] = None,
    hall_timescale_yr: Annotated[Number, _describe(
        "The Hall time of a polar field of 1e15 G.", ge=1, le=1e8)] = None,
    field_floor_gauss: Annotated[Number, _describe(
        "Hall decay stops here, or at half the birth field if less.", ge=1, le=1e16)] = None,
    death_line: Annotated[Number, _describe(
        "Minimum B / P^2 for emission, in G / s^2; 0 for no death line.", ge=0, le=1e20)] = None,
    beaming: Annotated[
        Literal["tauris-manchester"] | Annotated[float, Field(ge=1e-3, le=1)] | None,
        _describe("The model of the beaming fraction, or a constant fraction.")] = None,
    luminosity_mjy_kpc2: Annotated[Number, _describe(
        "Median 1400 MHz luminosity at P = 1 s and Pdot = 1e-15.", gt=0, le=1e12)] = None,
    luminosity_period_index: Annotated[Number, _describe(
        "Luminosity scales as this power of the period.", ge=-5, le=5)] = None,
    luminosity_pdot_index: Annotated[Number, _describe(
        "Luminosity scales as this power of the period derivative.", ge=0, le=3)] = None,
    luminosity_scatter_dex: Annotated[Number, _describe(
        "Standard deviation of log10 luminosity.", ge=0, le=5)] = None,
    spectral_index: Annotated[Number, _describe(
        "Flux scales as this power of frequency.", ge=-5, le=5)] = None,
    duty_cycle: Annotated[Number, _describe(
        "The intrinsic pulse width over the period.", gt=0, lt=1)] = None,
    arms: Annotated[ArmPattern | None, _describe(
        "The spiral arms that pulsars are born in.")] = None,
    galaxy_scale: Annotated[Number, _describe(
        "Stretches the birth radii; the Sun and the potential stay.", ge=0.01, le=100)] = None,
    birth_height_kpc: Annotated[Number, _describe(
        "The exponential scale height of births.", ge=0, le=100)] = None,
    kick_km_s: Annotated[Number, _describe(
        "The mean size of each component of the kick.", ge=0, le=1e4)] = None,
    electrons: Annotated[Literal["ne2001", "uniform"] | None, _describe(
        "The model of dispersion and scattering.")] = None,
    dm_per_kpc: Annotated[Number, _describe(
        "DM for each kpc of uniform electrons; 0 for empty space.", ge=0, le=1e4)] = None,
    survey: Annotated[Survey | None, _describe(
        "The survey parameters that differ from Parkes multibeam's.")] = None,
) -> Catalogue:
    """Radio pulsars, simulated from birth until a survey has detected `size` of them."""
    return _simulate_catalogue(apply_options(MODELS[model], locals()), size, rng)
# fmt: on


def _simulate_catalogue(model: Model, size: int, rng: np.random.Generator) -> Catalogue:
    synthesis = run_synthesis(model, size, rng)
    columns = synthesis.columns
    fractions, fraction_se = estimate_detected_fractions(model, size)
    births = np.array([population.share for population in model.populations])
    points = np.log10([columns["period"], columns["period_derivative"]]).T
    return Catalogue(
        points=points,
        coordinates=P_PDOT_COORDINATES,
        truth=Truth(
            labels=synthesis.labels,
            classes=tuple(population.name for population in model.populations),
            fractions=np.array(fractions),
            astrophysical_fractions=births / births.sum(),
            points=points,
        ),
        columns=columns | {"label": synthesis.labels},
        statistics={
            "births_per_century": 100 * synthesis.births / model.max_age_yr,
            **{f"missed_{reason}": fraction for reason, fraction in synthesis.missed.items()},
            "true_fraction_se": fraction_se,
        },
    )
