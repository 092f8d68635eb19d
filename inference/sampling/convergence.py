"""Diagnose the convergence of Markov chains, and sample further until they converge."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from popstudy.popsim.arrays import Floats

CHAINS = 2
MAX_R_HAT, MIN_ESS, MAX_DIVERGENT_FRACTION = 1.03, 100, 0.01

type SamplerSettings = tuple[int, Mapping[str, Any]]  # a factor on the draws, and nutpie's settings


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    """Draws of each variable as (chain, draw, ...), and the divergence count after tuning."""

    posterior: Mapping[str, Floats]
    divergences: int

    def __add__(self, other: Trace) -> Trace:
        """Concatenate the chains of both traces."""
        first, second = self.posterior, other.posterior
        posterior = {name: np.concatenate([first[name], second[name]]) for name in first}
        return Trace(posterior=posterior, divergences=self.divergences + other.divergences)


@dataclass(frozen=True)
class FitDiagnostics:
    """A fit's diagnostics, notes and convergence. Addition merges them."""

    diagnostics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    converged: bool = True

    def __add__(self, other: FitDiagnostics) -> FitDiagnostics:
        diagnostics, notes = {**self.diagnostics, **other.diagnostics}, self.notes + other.notes
        return FitDiagnostics(diagnostics, notes, self.converged and other.converged)


def assess_convergence(draws: Floats, divergences: int, remedy: str) -> FitDiagnostics:
    """Check R-hat, effective sample size and divergences of (chain, draw, quantity) `draws`."""
    if len(draws) == 1:  # R-hat compares chains, so split a single one in half
        half = draws.shape[1] // 2
        draws = draws[0, : 2 * half].reshape(2, half, draws.shape[2])
    count, r_hat, ess = draws.shape[0] * draws.shape[1], np.nan, np.nan
    # A quantity may be constant by definition, such as the diagonal of a correlation matrix.
    varying = draws[..., (draws != draws[:1, :1]).any(axis=(0, 1))]
    if varying.size:
        with np.errstate(divide="ignore", invalid="ignore"):  # a stuck chain has no variance
            r_hat = float(array_stats.rhat(varying, chain_axis=0, draw_axis=1).max())
            ess = float(array_stats.ess(varying, chain_axis=0, draw_axis=1).min())
    diagnostics = {"r_hat": r_hat, "ess": ess, "divergences": divergences}
    if r_hat <= MAX_R_HAT and ess >= MIN_ESS and divergences <= MAX_DIVERGENT_FRACTION * count:
        return FitDiagnostics(diagnostics=diagnostics)
    note = (
        f"The sampler has not converged: R-hat {r_hat:.3f}, effective sample size {ess:.0f}, "
        f"{divergences} divergences in {count} draws. {remedy}"
    )
    return FitDiagnostics(diagnostics=diagnostics, notes=(note,), converged=False)


def sample_until_converged(
    sample: Callable[..., Trace],
    get_monitored: Callable[[Trace], Floats],
    schedule: Sequence[SamplerSettings],
    *,
    draws: int,
    seed: int,
    remedy: str = "Raise `draws`.",
) -> tuple[Trace, FitDiagnostics]:
    """Call `sample` with each entry of `schedule` in turn, until the chains converge.

    Unconverged chains are first doubled in number. If that fails too, one may be stuck, so all are
    discarded. `get_monitored` returns the (chain, draw, quantity) values that must converge,
    `draws` is the minimum total of all chains, and `remedy` is the advice on a failure.
    """
    seeds = itertools.count(seed)
    for factor, settings in schedule:
        chain_length = -(-factor * draws // CHAINS)
        trace = sample(draws=chain_length, seed=next(seeds), **settings)
        report = assess_convergence(get_monitored(trace), trace.divergences, remedy)
        if not report.converged:
            trace += sample(draws=chain_length, seed=next(seeds), **settings)
            report = assess_convergence(get_monitored(trace), trace.divergences, remedy)
        if report.converged:
            break
    return trace, report + FitDiagnostics(diagnostics={"sampler_runs": next(seeds) - seed})
