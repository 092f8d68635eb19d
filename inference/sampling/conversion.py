"""Convert a PyMC model or ArviZ inference data, as returned by a user's method, to `Estimates`."""

import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from popstudy.inference.estimates import Estimates, InvalidResultError
from popstudy.inference.sampling import convergence
from popstudy.inference.sampling.convergence import FitDiagnostics
from popstudy.popsim.arrays import Floats

DEFAULT_DRAWS = 1000
SAMPLER_SCHEDULE = (
    (1, {"tune": 300, "target_accept": 0.8}),
    (2, {"tune": 800, "target_accept": 0.95}),
    (4, {"tune": 1500, "target_accept": 0.99}),
)
MAX_REPORTED_ENTRIES = 100  # a larger variable is reported only on request
MAX_MONITORED_ENTRIES = 16  # of each variable, evenly spaced
RECOMPILED_NOTE = (
    "The PyMC model was compiled more than once, which takes seconds each time, because constants "
    "or array sizes in it changed. The results are not affected. To compile once, pass everything "
    'that depends on the catalogue through pm.Data("name", values), and take sizes from that, as '
    "in shape=data.shape[0]."
)


def to_estimates(
    result: Any, rng: np.random.Generator, *, requested: Collection[str] = ()
) -> Estimates | None:
    """Convert a model or inference data, reporting all `requested` variables; else return None."""
    # These libraries are slow to import, and are already imported if `result` came from one.
    if isinstance(result, getattr(sys.modules.get("pymc"), "Model", ())):
        return sample_model(result, rng, wanted=requested)
    if isinstance(result, getattr(sys.modules.get("xarray"), "DataTree", ())):
        return _convert_inference_data(result, requested)
    return None


def _convert_inference_data(result: Any, requested: Collection[str]) -> Estimates:
    if "posterior" not in result or not {"chain", "draw"} <= set(result["posterior"].dims):
        raise InvalidResultError(
            "Expected inference data with a group `posterior` of dimensions chain and draw, but "
            f"got the groups {list(result.children)}."
        )
    posterior = {
        str(name): variable.transpose("chain", "draw", ...).to_numpy()
        for name, variable in result["posterior"].data_vars.items()
        if not name.endswith("__")  # PyMC's unconstrained copies, such as sigma_log__
    }
    divergences = int(np.sum(result.get("sample_stats", {}).get("diverging", 0)))
    monitored = _select_monitored(posterior, posterior)
    report = convergence.assess_convergence(monitored, divergences, "Sample for longer.")
    return _build_estimates(posterior, report, requested)


def sample_model(
    model: Any,
    rng: np.random.Generator,
    *,
    draws: int = DEFAULT_DRAWS,
    wanted: Collection[str] = (),
) -> Estimates:
    """Sample a PyMC model as popstudy does when a method returns it.

    Call this inside a method to choose the number of draws, or to post-process them. The model is
    compiled once per structure, and sampled for longer if it has not converged.

    Parameters
    ----------
    model : pymc.Model
        A model whose free variables are all continuous.
    rng : numpy.random.Generator
        The source of the sampler's seed.
    draws : int, default 1000
        The minimum number of draws, summed over chains.
    wanted : collection of str, optional
        Variables to report even if they have more than 100 entries.

    Returns
    -------
    Estimates
        The draws of the free and deterministic variables, with convergence diagnostics.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("x", pm.Normal("mu"), observed=[0.2, 1.4])
    >>> popstudy.sample_model(model, np.random.default_rng(0), draws=4000).draws["mu"].shape
    (4000,)
    """
    from popstudy.inference.sampling.compilation import compile_model

    compiled = compile_model(model, swap_arrays=True)
    names = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
    trace, report = convergence.sample_until_converged(
        compiled.sample,
        lambda trace: _select_monitored(trace.posterior, names),
        SAMPLER_SCHEDULE,
        draws=draws,
        seed=int(rng.integers(2**62)),
        remedy="Try a non-centred parametrisation, or more informative priors.",
    )
    if compiled.recompiled:
        report += FitDiagnostics(notes=(RECOMPILED_NOTE,))
    return _build_estimates({name: trace.posterior[name] for name in names}, report, wanted)


def _select_monitored(posterior: Mapping[str, Floats], names: Collection[str]) -> Floats:
    """Return some entries of each named variable, as (chain, draw, quantity)."""
    columns = []
    for name in names:
        entries = posterior[name].reshape(*posterior[name].shape[:2], -1)
        columns.append(entries[..., :: max(-(-entries.shape[2] // MAX_MONITORED_ENTRIES), 1)])
    return np.dstack(columns).astype(float)


def _build_estimates(
    posterior: Mapping[str, Floats], report: FitDiagnostics, requested: Collection[str]
) -> Estimates:
    draws = {
        name: values.reshape(-1, *values.shape[2:])
        for name, values in posterior.items()
        if name in requested or 0 < values[0, 0].size <= MAX_REPORTED_ENTRIES
    }
    return Estimates(draws=draws, **vars(report))
