"""The source `binaries`."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from popstudy.popsim.catalogue import Catalogue, Selection
from popstudy.popsim.class_ratios import parse_ratio, validate_ratio
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.popsim.gw import binary_classes
from popstudy.popsim.gw.binary_classes import BinaryClass, BinaryPopulation, StarTrackClass
from popstudy.popsim.gw.catalogue import build_catalogue, build_selection, validate_sample_count
from popstudy.popsim.gw.detection import ChirpMassDetection
from popstudy.popsim.gw.masses import MASS_SPIN_COORDINATES, MASS_SPIN_RANGES
from popstudy.popsim.gw.noise import (
    NoiseModel,
    NoisyObservables,
    SamplingPrior,
    measure_binaries,
    sample_posteriors,
)
from popstudy.popsim.gw.synthesis_table import ClassLibrary, SynthesisOptions, read_synthesis
from popstudy.popsim.quasi_random import draw_sobol_uniforms
from popstudy.popsim.truth import Truth

PAPER_SAMPLE_RANGE = (500, 2000)
INJECTION_COUNT, PILOT_EVENTS, MAX_BATCH_SIZE = 200_000, 2**16, 2**18


def simulate_binaries(
    rng: np.random.Generator,
    *,
    size: Annotated[int, Field(ge=1, le=50_000, description="Detected events.")] = 400,
    ratio: Annotated[
        str | None,
        AfterValidator(validate_ratio),
        Field(description="Class proportions; 0 omits a class. Default: 1:1:2, or the table's."),
    ] = None,
    classes: Annotated[
        list[str] | None,
        Field(
            min_length=1,
            description="Default: NS-NS, NS-BH, BH-BH. The black-hole channels `isolated` and "
            "`dynamical` add the coordinate chi_eff.",
        ),
    ] = None,
    gap: Annotated[float, Field(ge=0, le=8, description="Mass gap above 2 solar masses.")] = 3.0,
    spin_offset: Annotated[
        float, Field(ge=-1, le=1, description="Mean chi_eff of `isolated`; others have 0.")
    ] = 0.4,
    noise: Annotated[
        NoiseModel,
        Field(description="The paper's errors with an exact posterior; its equation 1; GWTC-3's."),
    ] = "consistent",
    noise_scale: Annotated[float, Field(ge=1e-3, le=20, description="Scales all errors.")] = 1.0,
    prior: Annotated[
        SamplingPrior, Field(description="Coordinates of the flat prior; `paper` uses chirp-eta.")
    ] = "log-masses",
    samples: Annotated[
        int | None, Field(ge=1, le=100_000, description="Samples per event. Default: 500 to 2000.")
    ] = None,
    selection: Annotated[
        float, Field(ge=0, le=3, description="Chirp-mass exponent of the detection probability.")
    ] = 0.0,
    table: Annotated[
        Path | list[Path] | None, Field(description="Population-synthesis output to resample.")
    ] = None,
    group: Annotated[str | None, Field(description="The table's HDF5 group or sheet.")] = None,
    mass_columns: Annotated[
        list[str] | None,
        Field(min_length=2, max_length=2, description="The table's two masses, in any order."),
    ] = None,
    class_column: Annotated[
        str | None, Field(description="The table's classes. Default: NS below 2.5 solar masses.")
    ] = None,
    weight_column: Annotated[str | None, Field(description="The table's weights.")] = None,
    where: Annotated[str | None, Field(description="The table's rows to keep.")] = None,
) -> Catalogue:
    """Merging compact binaries with posterior samples, after Mandel et al. 2017.

    Examples
    --------
    >>> len(popstudy.simulate("binaries", seed=1, size=40, ratio="1:1:2"))
    40
    """
    validate_sample_count(size, samples or 0)
    masses = tuple(mass_columns) if mass_columns else None
    options = SynthesisOptions(
        group=group,
        mass_columns=masses,
        class_column=class_column,
        weight_column=weight_column,
        where=where,
    )
    if table:
        if gap != StarTrackClass.gap_msun:
            raise InputError(f"`gap` = {gap:g} applies to the built-in classes, not to a `table`.")
        paths = [Path(path) for path in (table if isinstance(table, list) else [table])]
        library = read_synthesis(paths, options)
    else:
        if names := [name for name, value in vars(options).items() if value is not None]:
            raise InputError(f"`{names[0]}` applies to a `table`; give its path too.")
        weights = binary_classes.DEFAULT_CLASS_WEIGHTS
        built_in = {
            n: StarTrackClass(name=n, gap_msun=gap, spin_offset=spin_offset) for n in weights
        }
        library = ClassLibrary(classes=built_in, weights=weights)
    names = classes or list(library.classes if table else binary_classes.MASS_CLASSES)
    has_spins = not table and any(name in binary_classes.CHANNELS for name in names)
    population = _build_population(library, names, ratio, 3 if has_spins else 2)
    detector = Detector(noise=noise, scale=noise_scale, prior=prior, samples=samples)
    if not selection:
        return replace(detector.observe(population.draw(size, rng), rng), notes=library.notes)
    detection = ChirpMassDetection(selection, noise, noise_scale)
    catalogue = detector.build_catalogue(*_draw_detections(detection, population, size, rng), rng)
    return replace(catalogue, selection=_get_selection(detection, has_spins), notes=library.notes)


@dataclass(frozen=True, kw_only=True)
class Detector:
    """The measurement model of `binaries`, without selection effects."""

    noise: NoiseModel = "consistent"
    scale: float = 1.0
    prior: SamplingPrior = "log-masses"
    samples: int | None = None

    def observe(self, truth: Truth, rng: np.random.Generator) -> Catalogue:
        """Measure `truth.points`."""
        assert truth.points is not None
        observed = measure_binaries(truth.points, self.noise, self.scale, rng)
        return self.build_catalogue(observed, truth, rng)

    def build_catalogue(
        self, observed: NoisyObservables, truth: Truth, rng: np.random.Generator
    ) -> Catalogue:
        """Sample each event's posterior, given its observables."""
        min_count, max_count = (self.samples, self.samples) if self.samples else PAPER_SAMPLE_RANGE
        counts = rng.integers(min_count, max_count + 1, len(observed.snr))
        coordinates = MASS_SPIN_COORDINATES[: observed.values.shape[1]]
        uniforms = draw_sobol_uniforms(counts, len(coordinates), rng)
        return build_catalogue(
            sample_posteriors(observed, self.noise, self.prior, counts, uniforms),
            coordinates=coordinates,
            truth=truth,
            measurement=self,
            columns={"snr": observed.snr},
            ranges={name: MASS_SPIN_RANGES[name] for name in coordinates},
            ordered=True,
        )


def _build_population(
    library: ClassLibrary, names: list[str], ratio: str | None, dimensions: int
) -> BinaryPopulation:
    for name in names:
        if name not in library.classes:
            raise make_unknown_name_error("class", name, library.classes)
    if len(set(names)) < len(names):
        raise InputError(f"`classes` names a class twice: {', '.join(names)}.")
    defaults = np.array([library.weights[name] for name in names])
    weights = defaults if ratio is None else parse_ratio(ratio, names)
    classes = {name: library.classes[name] for name in compress(names, weights)}
    fractions = weights[weights > 0] / weights.sum()
    return BinaryPopulation(classes=classes, fractions=fractions, dimensions=dimensions)


def _draw_detections(
    detection: ChirpMassDetection, population: BinaryPopulation, size: int, rng: np.random.Generator
) -> tuple[NoisyObservables, Truth]:
    """Draw `size` detections by rejection sampling, with a separate bound for each class."""
    classes = list(population.classes.values())
    pilots = [_run_pilot(detection, binary_class) for binary_class in classes]
    fractions = population.fractions * np.array([mean for mean, _ in pilots])
    fractions /= fractions.sum()
    counts, point_batches, observed_batches = rng.multinomial(size, fractions), [], []
    for binary_class, (mean, bound), remaining in zip(classes, pilots, counts, strict=True):
        while remaining:
            batch_size = min(int(1.2 * (remaining + 10) * bound / mean), MAX_BATCH_SIZE)
            points = binary_class.transform(rng.random((3, batch_size)))[:, : population.dimensions]
            observed, probabilities = detection.measure(points, rng)
            accepted = np.flatnonzero(bound * rng.random(batch_size) < probabilities)[:remaining]
            point_batches.append(points[accepted])
            observed_batches.append(observed.take(accepted))
            remaining -= len(accepted)
    order = rng.permutation(size)
    return NoisyObservables.concatenate(observed_batches).take(order), Truth(
        labels=np.repeat(np.arange(len(classes)), counts)[order],
        classes=tuple(population.classes),
        fractions=fractions,
        astrophysical_fractions=population.fractions,
        points=np.concatenate(point_batches)[order],
    )


@lru_cache(maxsize=64)
def _run_pilot(detection: ChirpMassDetection, binary_class: BinaryClass) -> tuple[float, float]:
    """Estimate a class's mean detection probability, and an upper bound for any event."""
    rng = np.random.default_rng(0)  # an integral, so the same in every replicate
    points = binary_class.transform(draw_sobol_uniforms(np.array([PILOT_EVENTS]), 3, rng))
    probabilities = detection.measure(points, rng)[1]
    return float(probabilities.mean()), min(1.0, 2 * float(probabilities.max()))


@lru_cache(maxsize=4)
def _get_selection(detection: ChirpMassDetection, has_spins: bool) -> Selection:
    injections = detection.simulate_injections(INJECTION_COUNT, spins=has_spins)
    spins = [] if injections.chi_eff is None else [injections.chi_eff]
    return build_selection(injections, np.column_stack([injections.ln_masses, *spins]))
