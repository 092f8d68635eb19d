"""The options of `read_catalogue`. Each format accepts some groups; users see one flat list."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.redshift import FIDUCIAL_REDSHIFT_MODEL, RedshiftModel
from popstudy.popsim.tables.options import OptionGroup, TableOptions, Texts

MassFrame = Literal["source", "detector"]
SecondaryVariable = Literal["q", "m2"]  # the second variable of a density in the masses


class CommonOptions(OptionGroup):
    """The options of every format."""

    columns: Annotated[
        Texts, Field(description="The coordinates: columns, or expressions such as log10(t90).")
    ] = None
    where: Annotated[str | None, Field(description="A condition on rows or events.")] = None
    keep: Annotated[Texts, Field(description="Extra columns to copy to the output.")] = None
    rows: Annotated[
        Literal["objects", "samples"] | None,
        Field(description="Whether the rows of an ambiguous file are objects or samples."),
    ] = None


class ObjectOptions(OptionGroup):
    """The options of tables with one row per object."""

    errors: Annotated[
        Texts, Field(description="The standard deviation of each column used in `columns`.")
    ] = None
    limits: Annotated[
        Texts, Field(description="Columns that flag upper and lower limits, as in mass=flag.")
    ] = None
    weights: Annotated[
        str | None, Field(description="An expression for the number of objects per row.")
    ] = None
    repeats: Annotated[
        Literal["first", "last", "all"] | None,
        Field(description="Which rows to keep when several name the same object."),
    ] = None


class PulsarOptions(OptionGroup):
    """The options of the ATNF Pulsar Catalogue."""

    select: Annotated[
        Literal["all", "normal", "parkes-normal", "normal-with-magnetars"] | None,
        Field(description="Which pulsars of an ATNF catalogue to keep."),
    ] = None


class EventOptions(OptionGroup):
    """The options of gravitational-wave posteriors and injections."""

    analysis: Annotated[
        Texts, Field(description="The preferred labels, for files with several analyses.")
    ] = None
    frame: Annotated[
        MassFrame | None, Field(description="The frame of masses with ambiguous names.")
    ] = None
    distance_prior: Annotated[
        Literal["euclidean", "comoving"] | None,
        Field(description="The sampling prior on distance, if the file has no usable one."),
    ] = None
    spin_prior: Annotated[
        Literal["isotropic"] | None,
        Field(description="The sampling prior on spins, if the file has no usable one."),
    ] = None
    prior_in: Annotated[
        SecondaryVariable | None,
        Field(description="Whether the samples' `prior` column is a density in q or in m2."),
    ] = None
    max_samples: Annotated[
        int, Field(ge=10, description="Thin each posterior evenly to this many samples.")
    ] = 10_000
    injections: Annotated[
        Path | None, Field(description="An injection set, to correct for selection effects.")
    ] = None
    injection_prior_in: Annotated[
        SecondaryVariable | None,
        Field(description="Whether the injections' `prior` column is a density in q or in m2."),
    ] = None
    far_per_yr: Annotated[
        float, Field(gt=0, description="The maximum false-alarm rate of a detected injection.")
    ] = 1.0
    snr: Annotated[
        float, Field(gt=0, description="The minimum SNR of a detected injection, if no search ran.")
    ] = 10.0
    kappa: Annotated[
        float, Field(ge=-10, le=10, description="The merger rate scales as (1 + z)^kappa.")
    ] = FIDUCIAL_REDSHIFT_MODEL.kappa
    reference_redshift: Annotated[
        float, Field(ge=0, le=10, description="The redshift at which merger rates are reported.")
    ] = FIDUCIAL_REDSHIFT_MODEL.reference_redshift

    @property
    def redshift_model(self) -> RedshiftModel:
        """The fiducial redshift evolution of the merger rate."""
        return RedshiftModel(self.kappa, self.reference_redshift)


class ReadOptions(EventOptions, PulsarOptions, TableOptions, ObjectOptions, CommonOptions):
    """All the reading options."""

    def reject(self, *names: str, description: str) -> None:
        """Raise `InputError` if any of `names` is set, since it would be silently ignored."""
        for name in names:
            if (value := getattr(self, name)) not in (None, "all"):
                raise InputError(f"`{name}` = {value} does not apply to {description}. Remove it.")
