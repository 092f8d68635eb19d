"""Configure a study's source to simulate catalogues like the real one, and run it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.error_resampling import has_uncertainties
from popstudy.popsim.exceptions import InputError
from popstudy.studies.design.plan import make_plan
from popstudy.studies.design.spec import CatalogueTable, MethodTable, Study
from popstudy.studies.infer.summaries import (
    LOG_COUNT,
    MIN_OBJECTS,
    compute_summaries,
    observe_catalogue,
    summarise_trial,
)
from popstudy.studies.plugins.plugin import Method, Source
from popstudy.studies.runner.execute import Workspace
from popstudy.studies.storage.dataset import count_failures
from popstudy.studies.trial.steps import make_full_catalogue

METHOD = f"{summarise_trial.__module__}:{summarise_trial.__name__}"
PILOT_COUNT, MAX_PILOT_ATTEMPTS = 3, 50
MAX_COORDINATES = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulations:
    """The simulations that gave a catalogue, and the errors of the others."""

    replicates: Ints
    prior_draws: list[dict[str, Any]]
    summaries: Floats  # (simulation, summary)
    failures: Counter[str]


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulator:
    """A study whose only method computes the real catalogue's summaries for each simulation."""

    study: Study
    real: Catalogue  # restricted to the coordinates that the source also has
    summaries: Mapping[str, float]  # of the real catalogue
    notes: tuple[str, ...]

    @classmethod
    def from_catalogue(cls, study: Study, real: Catalogue, user_function: Any) -> Self:
        """Match the source's size, coordinates and errors to `real`, or raise `InputError`."""
        # If the source or the prior determines the number of objects, that number is a summary.
        signature = Source.find(study.catalogue.source, study.directory).signature
        size = len(real) if "size" in signature.options and "size" not in study.prior else None
        pilots, notes = _simulate_pilots(_with_size(study, size)), []
        _validate_sizes(pilots, len(real), size, "size" in study.prior)
        if size and real.weights is not None and pilots[0].weights is None:
            size = max(round(real.weights.sum() ** 2 / (real.weights**2).sum()), MIN_OBJECTS)
            notes.append(
                f"The source gives no weights, so each simulation has {size:,} objects: the "
                f"effective sample size of the {len(real):,} weighted ones."
            )
        real_axes, axes, axis_notes = _match_axes(real, pilots[0])
        coordinates = [real.coordinates[axis] for axis in real_axes]
        observed = observe_catalogue(real, np.random.default_rng(0), real_axes, coordinates)
        options = {"axes": axes, "coordinates": coordinates, "user_function": user_function}
        if has_uncertainties(observed) and not has_uncertainties(pilots[0]):
            has_all_axes = real_axes == list(range(len(real.coordinates)))
            options["donors"] = replace(real if has_all_axes else observed, columns={}, notes=())
            notes.append(
                "The source gives no errors, so each simulated object was perturbed by the errors "
                "of a similar real one. If the source adds noise itself, return its `errors` too."
            )
        _validate_limits(observed, pilots)
        if real.selection is not None:
            notes.append("The injections were not used: the source must apply the selection.")

        method = Method.find(METHOD, study.directory).with_options(options | {"names": []})
        code = method.functions.get("user_function")
        summaries = compute_summaries(observed, None if code is None else code.load())
        if size:
            del summaries[LOG_COUNT]
        options["names"] = list(summaries)
        table = MethodTable(name=METHOD, label="summaries", **options)
        study = _with_size(study, size).model_copy(update={"method": [table]})
        # Raise any error in the user's summaries before the simulations start.
        make_plan(study).methods[0](pilots[0], np.random.default_rng(0))
        return cls(study=study, real=observed, summaries=summaries, notes=(*axis_notes, *notes))

    def with_draws(self, draws: Mapping[str, list[Any]]) -> Self:
        """Return a simulator with one replicate for each joint draw, instead of the prior."""
        prior = {name: {"values": values} for name, values in draws.items()}
        update = {"prior": prior, "replicates": len(next(iter(draws.values())))}
        return replace(self, study=self.study.model_copy(update=update))

    def run(self, workspace: Workspace, name: str) -> Simulations:
        """Run the simulations that `workspace` lacks under `name`, and return all of them."""
        trials = workspace.run(self.study, name).isel(method_name=0)
        source = make_plan(self.study).configurations[0]
        replicates = np.flatnonzero(trials["status"] == "ok")
        columns = range(len(self.summaries)) if len(replicates) else ()
        summaries = [trials[f"diagnostic_{column}"].values[replicates] for column in columns]
        return Simulations(
            replicates=replicates,
            prior_draws=[source.prior.draw(source.seed_key, i) for i in replicates.tolist()],
            summaries=np.reshape(summaries, (len(self.summaries), len(replicates))).T,
            failures=count_failures(trials),
        )

    def make_catalogue(self, replicate: int) -> Catalogue:
        """Regenerate one replicate's catalogue, for plotting."""
        options = self.study.method[0].options
        return observe_catalogue(
            make_full_catalogue(make_plan(self.study), 0, replicate),
            np.random.default_rng(replicate),
            options["axes"],
            options["coordinates"],
            options.get("donors"),
        )


def _with_size(study: Study, size: int | None) -> Study:
    """Set the source's `size`, and replace the methods and checks by a placeholder method."""
    options = study.catalogue.options | ({"size": size} if size else {})
    method = {"name": METHOD, "axes": [], "coordinates": [], "names": []}
    tables = {
        "catalogue": CatalogueTable(source=study.catalogue.source, **options),
        "method": [MethodTable.model_validate(method)],
    }
    return study.model_copy(update=tables | {"check": [], "adaptive": None})


def _simulate_pilots(study: Study) -> list[Catalogue]:
    """Simulate the first `PILOT_COUNT` catalogues that the prior gives."""
    plan, pilots = make_plan(study), []
    cause = f"it detected fewer than {MIN_OBJECTS} objects"
    for replicate in range(MAX_PILOT_ATTEMPTS):
        try:
            catalogue = make_full_catalogue(plan, 0, replicate)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            continue
        if len(catalogue) >= MIN_OBJECTS:
            pilots.append(catalogue)
        if len(pilots) == PILOT_COUNT:
            break
    if not pilots:
        raise InputError(
            f"The source gave no catalogue in the first {MAX_PILOT_ATTEMPTS} draws from the prior. "
            f"Fix the source, or narrow the prior. The last failure: {cause}"
        )
    return pilots


def _validate_sizes(
    pilots: list[Catalogue], real_size: int, requested_size: int | None, has_size_prior: bool
) -> None:
    sizes = np.array([len(pilot) for pilot in pilots])
    if requested_size and (abs(sizes - requested_size) > 4 * np.sqrt(requested_size)).all():
        raise InputError(
            f"With size = {requested_size}, as in the real catalogue, the source gave {sizes[0]} "
            "objects. Make it simulate until it has detected `size` objects. Or, if the model "
            "predicts the number detected, give that option another name."
        )
    is_constant = len(sizes) == PILOT_COUNT and (sizes == sizes[0]).all()
    if not (requested_size or has_size_prior) and is_constant and sizes[0] != real_size:
        raise InputError(
            f"The source makes {sizes[0]} objects, but the real catalogue has {real_size}. Give "
            "the source an option `size`, which `infer` then sets."
        )


def _match_axes(real: Catalogue, mock: Catalogue) -> tuple[list[int], list[int], list[str]]:
    """Return the axes to compare in `real` and in `mock`, and any note on the matching."""
    real_names, mock_names = real.coordinates, mock.coordinates
    common = [name for name in mock_names if name in real_names]
    real_axes, mock_axes = ([names.index(n) for n in common] for names in (real_names, mock_names))
    if len(common) == min(len(real_names), len(mock_names)):
        unused = ", ".join(name for name in (*real_names, *mock_names) if name not in common)
        notes = [f"Only {', '.join(common)} could be compared, and not {unused}."] if unused else []
    elif len(real_names) == len(mock_names) and real_axes == mock_axes:
        real_axes = mock_axes = list(range(len(real_names)))
        notes = [f"The source's {', '.join(mock_names)} is taken to be {', '.join(real_names)}."]
    else:
        raise InputError(
            f"The catalogue has the coordinates {', '.join(real_names)}, but the source makes "
            f"{', '.join(mock_names)}. Choose the same ones, in that order, with --columns."
        )
    if len(real_axes) > MAX_COORDINATES:
        raise InputError(
            f"`infer` compares up to {MAX_COORDINATES} coordinates, but got {len(real_axes)}. "
            "Choose fewer with --columns."
        )
    return real_axes, mock_axes, notes


def _validate_limits(real: Catalogue, pilots: list[Catalogue]) -> None:
    if real.limits is not None and real.limits.any() and all(p.limits is None for p in pilots):
        raise InputError(
            f"{real.limits.any(axis=1).sum()} of the real objects are limits, but the source makes "
            "none. Have it return Catalogue(..., limits=...), or apply the same cut to both."
        )
