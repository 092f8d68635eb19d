"""Learn the posterior from prior simulations, validate it, and apply it to the real catalogue."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.exceptions import InputError
from popstudy.studies.infer.compression import FOLD_COUNT, Compression, Standardiser
from popstudy.studies.infer.held_out import HeldOut, evaluate_held_out
from popstudy.studies.infer.parameter_space import ParameterSpace
from popstudy.studies.infer.posterior import Draws, LearnedPosterior
from popstudy.studies.infer.simulator import Simulations
from popstudy.studies.infer.summaries import USER_PREFIX
from popstudy.studies.presentation.formatting import format_cell

DRAW_COUNT, HELD_OUT_DRAW_COUNT = 2000, 500
HELD_OUT_STRIDE, MAX_HELD_OUT = 5, 2000
MIN_USABLE_SIMULATIONS = 100
MAX_EDGE_FRACTION = 0.25  # of the draws in a 5% tail of the prior; more gives a warning


@dataclass(frozen=True, kw_only=True, eq=False)
class Analysis:
    """The posterior of the real catalogue, and its validation."""

    space: ParameterSpace
    simulations: Simulations
    draws: pd.DataFrame
    choices: dict[str, dict[str, float]]
    held_out: HeldOut
    compression: Compression  # of all summaries, for the predictive check
    notes: tuple[str, ...]


def analyse_simulations(
    simulations: Simulations,
    real: Mapping[str, float],
    space: ParameterSpace,
    level: float,
    rng: np.random.Generator,
) -> Analysis:
    """Learn the posterior, score it on held-out simulations, and apply it to `real` summaries."""
    notes = _describe_failures(simulations)
    values, combinations = space.encode(simulations.prior_draws)
    is_held_out = simulations.replicates % HELD_OUT_STRIDE == HELD_OUT_STRIDE - 1
    is_held_out &= simulations.replicates < HELD_OUT_STRIDE * MAX_HELD_OUT
    counts = np.bincount(combinations[~is_held_out], minlength=len(space.combinations))
    learnable = np.flatnonzero(counts >= FOLD_COUNT)
    if not len(learnable) or not is_held_out.any():
        raise InputError(
            f"The {len(values)} simulations that gave a catalogue are too few for training and "
            "testing. Raise --replicates."
        )
    notes += [
        f"With {format_cell(dict(zip(space.choices, choice, strict=True)))}, almost no simulation "
        "gave a catalogue, so its probability is 0."
        for choice, count in zip(space.combinations, counts, strict=True)
        if count < FOLD_COUNT
    ]
    is_learnable = np.isin(combinations, learnable)
    train, test = is_learnable & ~is_held_out, is_learnable & is_held_out
    groups = np.searchsorted(learnable, combinations)
    columns = _select_summaries(list(real), simulations.summaries[train])
    summaries = simulations.summaries[:, columns]

    def draw_posterior(rows: Floats, count: int) -> Draws:
        """Draw with groups numbered as in `space.combinations`, and with integers rounded."""
        draws = posterior.draw(rows, count, rng)
        is_integer = np.isin(list(space.parameters), list(space.integers))
        probabilities = np.zeros((len(rows), len(counts)))
        probabilities[:, learnable] = draws.probabilities
        return Draws(
            parameters=np.where(is_integer, draws.parameters.round(), draws.parameters),
            groups=learnable[draws.groups],
            probabilities=probabilities,
        )

    with threadpool_limits(1):  # so that results do not depend on the number of cores
        posterior = LearnedPosterior(summaries[train], values[train], groups[train], space.support)
        real_draws = draw_posterior(np.array([list(real.values())])[:, columns], DRAW_COUNT)
        test_draws = draw_posterior(summaries[test], HELD_OUT_DRAW_COUNT)
        scaled = Standardiser.fit(values).transform(values)
        compression = Compression.fit(simulations.summaries, scaled, combinations)
    held_out = evaluate_held_out(space, test_draws, values[test], combinations[test], level, rng)
    if names := held_out.miscalibrated:
        notes.append(
            f"The posterior of {', '.join(names)} fails the calibration test on held-out "
            "simulations, so it is only approximate. Raise --replicates, or narrow the prior."
        )
    notes += _describe_prior_edges(list(space.parameters), real_draws.parameters[0], values)
    choices = {}
    for name, options in space.choices.items():
        marginal = real_draws.probabilities[0] @ space.build_indicators(name)
        choices[name] = dict(zip(map(str, options), marginal.tolist(), strict=True))
    return Analysis(
        space=space,
        simulations=simulations,
        draws=space.decode(real_draws.parameters[0], real_draws.groups[0]),
        choices=choices,
        held_out=held_out,
        compression=compression,
        notes=tuple(notes),
    )


def _describe_failures(simulations: Simulations) -> list[str]:
    """Report failed simulations. The real catalogue exists, so their settings are excluded."""
    if not simulations.failures:
        return []
    failed, usable = simulations.failures.total(), len(simulations.prior_draws)
    ((error, _),) = simulations.failures.most_common(1)
    cause = f"The most frequent cause: {error.rpartition('InputError: ')[2]}"
    count = f"{failed:,} of {failed + usable:,} simulations gave no catalogue"
    if usable < MIN_USABLE_SIMULATIONS:
        raise InputError(
            f"{count}, and at least {MIN_USABLE_SIMULATIONS} must give one. Narrow the prior, or "
            f"raise --replicates. {cause}"
        )
    return [f"{count}, so their settings have zero likelihood. {cause}"]


def _describe_prior_edges(names: list[str], draws: Floats, prior_draws: Floats) -> list[str]:
    """Warn of posteriors that concentrate in a 5% tail of the prior, which may truncate them."""
    low, high = np.quantile(prior_draws, [0.05, 0.95], axis=0)
    return [
        f"The posterior of {name} concentrates at the {side} edge of its prior. Try a wider prior."
        for side, in_tail in (("lower", draws < low), ("upper", draws > high))
        for name, fraction in zip(names, in_tail.mean(axis=0), strict=True)
        if fraction > MAX_EDGE_FRACTION
    ]


def _select_summaries(names: list[str], summaries: Floats) -> Bools:
    """Select the user's summaries if there are any, or else the standard ones, unless constant."""
    is_users = np.array([name.startswith(USER_PREFIX) for name in names])
    candidates = is_users if is_users.any() else ~is_users
    selected = candidates & (np.ptp(summaries, axis=0) > 0)
    if not selected.any():
        raise InputError(
            f"All {candidates.sum()} summaries are the same in every simulation. Give `summaries` "
            "that depend on the options in [prior]."
        )
    return selected
