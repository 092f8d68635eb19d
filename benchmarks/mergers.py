"""`hierarchical` on GWTC-3's 69 events, against gwpopulation and plain JAX under NumPyro.

Our cost is the CPU time of complete fits, excluding compilation, per effective draw of the
worst-mixing parameter. A peer's is the time of one of its gradients, times the gradients that our
sampler spends on an effective draw. That favours the peers, since their NUTS must also find the
posterior and learn its shape, and since a step costs more than its gradient.

It needs the directory of public data in POPSTUDY_DATA, and the peers in a separate environment:

    python -m venv peers && peers/bin/pip install gwpopulation==1.4.0 jax numpyro
    POPSTUDY_PEER_PYTHON=peers/bin/python python -m benchmarks mergers
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import h5py
import numpy as np
import xarray as xr

from benchmarks.harness import Comparison, MissingPeerError
from popstudy.inference.hierarchical import model
from popstudy.inference.hierarchical.accuracy import LikelihoodPair
from popstudy.inference.hierarchical.method import fit_hierarchical
from popstudy.inference.hierarchical.problem import Problem, build_problem
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.gw.cosmology import compute_volume_derivative_gpc3
from popstudy.popsim.gw.parameters import KAPPA, MASS_MODEL_PARAMETERS
from popstudy.popsim.priors import parse_prior
from popstudy.popsim.readers.source import read_catalogue

EVENTS, INJECTIONS = "gw/gwtc3_bbh_69events.nc", "gw/GWTC3_injections.h5"
COLUMNS = ("mass_1", "mass_ratio", "redshift", "prior")
FIT_COUNT = 3
FREE = {
    n: parameter
    for n, parameter in {**MASS_MODEL_PARAMETERS["power-law-peak"], "kappa": KAPPA}.items()
    if parameter.prior
}
DEFAULTS = {name: parameter.value for name, parameter in FREE.items()}
CHANGES = ({}, {"alpha": 2.8}, {"beta": 3.0}, {"peak_mean": 30.0}, {"m_min": 4.0}, {"kappa": 5.0})
PEERS = {
    "gwpopulation": ("gwpopulation with NumPyro", [{}]),
    "jax": ("plain JAX with NumPyro", [{}, {"kappa": KAPPA.value}]),
}


def _measure_our_cost(
    catalogue: Catalogue, problem: Problem, fixed: dict[str, float]
) -> tuple[float, float]:
    """Return the CPU seconds and the gradient evaluations per effective draw."""
    functions = model.compile_population(problem.population, problem.priors.names).functions
    compiled, gradients = functions.log_density, 0

    def count_gradient(*arguments: Any) -> Any:
        nonlocal gradients
        gradients += 1
        return compiled(*arguments)

    start = time.process_time()
    with patch.object(functions, "log_density", count_gradient):
        fits = [
            fit_hierarchical(catalogue, np.random.default_rng(i), **fixed) for i in range(FIT_COUNT)
        ]
    seconds, effective = time.process_time() - start, sum(fit.diagnostics["ess"] for fit in fits)
    return seconds / effective, gradients / effective


def _run_peer(python: str, peer: str, data: Path) -> dict[str, list[float]]:
    with xr.open_dataset(data / EVENTS) as events, h5py.File(data / INJECTIONS) as injections:
        samples = events.to_dataarray().astype(float)
        arrays = {f"events_{name}": samples.sel(param=name).values for name in COLUMNS}
        arrays |= {f"found_{name}": injections[name][()] for name in COLUMNS}
    for kind in ("events", "found"):
        arrays[f"{kind}_volume"] = compute_volume_derivative_gpc3(arrays[f"{kind}_redshift"])
    job = {
        "priors": {
            name: parse_prior(str(parameter.prior)).arguments for name, parameter in FREE.items()
        },
        "fixed": PEERS[peer][1],
        "points": [DEFAULTS | change for change in CHANGES],
    }
    single_thread = {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false", "PJRT_NPROC": "1"}
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := Path(directory, "data.npz"), job=json.dumps(job), **arrays)
        command = [python, Path(__file__).with_name("mergers_peers.py"), peer, path]
        process = subprocess.run(
            command, stdout=subprocess.PIPE, check=True, env=os.environ | single_thread
        )
    return json.loads(process.stdout.splitlines()[-1])


def compare() -> Iterator[Comparison]:
    python, directory = os.environ.get("POPSTUDY_PEER_PYTHON"), os.environ.get("POPSTUDY_DATA")
    if not python or not directory:
        raise MissingPeerError(f"See {Path(__file__).name} for the data and the peers to install.")
    data = Path(directory)
    catalogue = read_catalogue(data / EVENTS, injections=data / INJECTIONS)
    rng = np.random.default_rng(0)
    fit_hierarchical(catalogue, rng, draws=300)  # compiles, as a study's first fit does
    problem = build_problem(catalogue, "power-law-peak", {}, rng, ranges={}, correct_selection=True)
    likelihoods = LikelihoodPair(problem, problem.grids[0], KAPPA.value)
    points = [DEFAULTS | {"m_max": 100.0} | change for change in CHANGES]
    our_values = np.array([likelihoods.compute_approximate(point) for point in points])
    costs = [_measure_our_cost(catalogue, problem, fixed) for fixed in PEERS["jax"][1]]

    for peer, (name, cases) in PEERS.items():
        theirs = _run_peer(python, peer, data)
        differences = our_values - theirs["log_likelihoods"]
        max_difference = np.abs(differences - differences[0]).max()
        for fixed, seconds, (ours, gradients) in zip(cases, theirs["seconds"], costs, strict=False):
            yield Comparison(
                work=f"Power Law + Peak on 69 events, kappa {'fixed' if fixed else 'free'}",
                peer=f"{name} ({seconds * 1e3:.3g} ms per gradient, {gradients:.0f} per draw)",
                ours=ours,
                theirs=seconds * gradients,
                unit="CPU s per effective draw",
                agreement=f"{len(CHANGES) - 1} changes in ln L within {max_difference:.2f}",
                agrees=bool(max_difference < 0.1),
            )
