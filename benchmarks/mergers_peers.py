"""The peers of the benchmark `mergers`: Power Law + Peak under NumPyro, in two implementations.

This file imports nothing of popstudy, so it can run in a separate environment:

    python mergers_peers.py PEER DATA.npz

It prints, as JSON, the CPU seconds of one gradient and ln L at the points in the data file.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.special import ndtr
from numpyro.infer.util import potential_energy

LogLikelihood = Callable[[dict[str, Any]], Any]
M_MAX, Z_MAX = 100.0, 1.9


def build_gwpopulation(events: dict[str, Any], found_injections: dict[str, Any]) -> LogLikelihood:
    """Return gwpopulation's log-likelihood, at its defaults."""
    import gwpopulation
    import pandas as pd

    gwpopulation.set_backend("jax")

    def build_model() -> Any:
        masses = gwpopulation.models.mass.SinglePeakSmoothedMassDistribution()
        redshifts = gwpopulation.models.redshift.PowerLawRedshift(
            z_max=Z_MAX, cosmo_model="Planck15_LAL"
        )
        return gwpopulation.hyperpe.Model([masses, redshifts], cache=False)

    columns = ("mass_1", "mass_ratio", "redshift", "prior")
    injections = {name: jnp.asarray(found_injections[name]) for name in columns}
    injections |= {"total_generated": 1e8, "analysis_time": 1.0}  # these only scale the rate
    size = len(events["prior"])
    likelihood = gwpopulation.hyperpe.HyperparameterLikelihood(
        [pd.DataFrame({name: events[name][i] for name in columns}) for i in range(size)],
        build_model(),
        selection_function=gwpopulation.vt.ResamplingVT(
            build_model(), injections, n_events=size, enforce_convergence=False
        ),
        require_equal_samples=True,
    )
    peer_names = {"m_min": "mmin", "peak_fraction": "lam", "peak_mean": "mpp", "peak_sd": "sigpp"}
    peer_names["kappa"] = "lamb"

    def compute_log_likelihood(values: dict[str, Any]) -> Any:
        renamed = {peer_names.get(name, name): value for name, value in values.items()}
        return likelihood.ln_likelihood_and_variance(renamed | {"mmax": M_MAX})[0]

    return compute_log_likelihood


def build_direct_jax(events: dict[str, Any], found_injections: dict[str, Any]) -> LogLikelihood:
    """Return a log-likelihood that visits every sample, and normalises p(q | m1) by a cumsum."""
    grid = np.linspace(2, M_MAX, 2000)

    def compute_taper(mass: Any, p: dict[str, Any]) -> Any:
        x = jnp.clip((mass - p["m_min"]) / p["delta_m"], 0.005, 0.995)
        return jax.nn.sigmoid(1 / (1 - x) - 1 / x)

    def compute_weights(data: dict[str, Any], p: dict[str, Any], cumulative: Any) -> Any:
        m1, m2 = data["mass_1"], data["mass_1"] * data["mass_ratio"]
        exponent, mean, sd = 1 - p["alpha"], p["peak_mean"], p["peak_sd"]
        power = (
            jnp.exp(-p["alpha"] * np.log(m1))
            * exponent
            / (M_MAX**exponent - p["m_min"] ** exponent)
        )
        peak = jax.scipy.stats.norm.pdf(m1, mean, sd)
        peak /= ndtr((M_MAX - mean) / sd) - ndtr((p["m_min"] - mean) / sd)
        primary = ((1 - p["peak_fraction"]) * power + p["peak_fraction"] * peak) * compute_taper(
            m1, p
        )
        position = np.clip((m1 - grid[0]) / (grid[1] - grid[0]), 0, len(grid) - 1.001)
        cell, fraction = position.astype(int), position % 1
        ratio = (
            compute_taper(m2, p)
            * m1
            / ((1 - fraction) * cumulative[cell] + fraction * cumulative[cell + 1])
        )
        powers = jnp.exp(p["beta"] * np.log(m2) + (p["kappa"] - 1) * np.log1p(data["redshift"]))
        inside = (m1 <= M_MAX) & (data["redshift"] <= Z_MAX)
        return primary * ratio * powers * (inside * data["volume"] / data["prior"])

    def compute_log_likelihood(p: dict[str, Any]) -> Any:
        integrand = grid ** p["beta"] * compute_taper(grid, p)
        cumulative = jnp.cumsum(integrand) - integrand / 2
        log_sums = jnp.log(compute_weights(events, p, cumulative).sum(axis=1))
        return log_sums.sum() - len(log_sums) * jnp.log(
            compute_weights(found_injections, p, cumulative).sum()
        )

    return compute_log_likelihood


def measure_gradient_seconds(
    log_likelihood: LogLikelihood, priors: Any, fixed: dict[str, float]
) -> float:
    """Return the minimum CPU time of the potential and gradient in a step of NumPyro's NUTS."""

    def build_model() -> None:
        values = {
            name: numpyro.sample(name, numpyro.distributions.Uniform(*bounds))
            for name, bounds in priors.items()
            if name not in fixed
        }
        numpyro.factor("likelihood", log_likelihood(values | fixed))

    origin = {name: jnp.zeros(()) for name in priors if name not in fixed}
    step, times = jax.jit(jax.value_and_grad(partial(potential_energy, build_model, (), {}))), []
    for _ in range(8):
        before = time.process_time()
        jax.block_until_ready(step(origin))
        times.append(time.process_time() - before)
    return min(times)


def main(peer: str, path: str) -> None:
    jax.config.update("jax_enable_x64", True)
    with np.load(path) as file:
        job = json.loads(str(file["job"]))
        events, found_injections = (
            {name.removeprefix(kind): file[name] for name in file if name.startswith(kind)}
            for kind in ("events_", "found_")
        )
    log_likelihood = {"gwpopulation": build_gwpopulation, "jax": build_direct_jax}[peer](
        events, found_injections
    )
    if peer == "gwpopulation":
        log_likelihood(job["points"][0])  # builds its interpolants, which must not be traced
    compiled = jax.jit(log_likelihood)
    result = {
        "seconds": [
            measure_gradient_seconds(log_likelihood, job["priors"], fixed) for fixed in job["fixed"]
        ],
        "log_likelihoods": [float(compiled(point)) for point in job["points"]],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
