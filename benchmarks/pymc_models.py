"""A calibration study of the tutorial's PyMC model, against a loop over pm.sample and simuk."""

import logging
import re
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import popstudy
from benchmarks.harness import Comparison, measure_cpu_seconds
from popstudy.inference.sampling.backend import pm
from popstudy.inference.sampling.convergence import CHAINS
from popstudy.inference.sampling.conversion import DEFAULT_DRAWS, SAMPLER_SCHEDULE, sample_model

TRIALS, PEER_TRIALS = 200, 3  # the peers are timed on a few trials, and scaled
TUTORIAL = Path(__file__).parents[1] / "docs/tutorials/pymc.md"
# The same chains as ours, and no work that we do not do as well.
SETTINGS = {
    "nuts_sampler": "nutpie",
    "draws": DEFAULT_DRAWS // CHAINS,
    "tune": SAMPLER_SCHEDULE[0][1]["tune"],
    "chains": CHAINS,
    "cores": 1,
    "progressbar": False,
    "compute_convergence_checks": False,
}


def compare() -> Iterator[Comparison]:
    logging.getLogger("pymc").setLevel(logging.ERROR)
    files = dict(re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", TUTORIAL.read_text(), re.M | re.S))
    code: dict[str, Any] = {}
    exec(files["model.py"] + files["stars.py"], code)
    rng = np.random.default_rng(0)
    catalogues = [code["stars"](rng) for _ in range(PEER_TRIALS)]

    def build_model(catalogue: popstudy.Catalogue) -> pm.Model:
        return code["dispersion"](catalogue, rng)

    def run_peer_loop(subset: list[popstudy.Catalogue]) -> list[Any]:
        return [
            pm.sample(model=build_model(catalogue), random_seed=1, **SETTINGS)
            for catalogue in subset
        ]

    fits = [
        sample_model(build_model(catalogue), rng) for catalogue in catalogues
    ]  # this fills the disk's cache
    run_peer_loop(catalogues[:1])  # and so does this
    ours = _measure_command_seconds(files)
    theirs, traces = measure_cpu_seconds(lambda: run_peer_loop(catalogues), repeats=1)
    shifts = [
        abs(fit.value(name) - float(trace.posterior[name].mean())) / fit.error(name)
        for fit, trace in zip(fits, traces, strict=True)
        for name in ("mu", "sigma")
    ]
    peers = {"a loop over pm.sample with nutpie": theirs}
    if find_spec("simuk"):
        peers["simuk with nutpie"] = measure_cpu_seconds(
            _build_simuk_study(build_model(catalogues[0])), repeats=1
        )[0]
    for peer, seconds in peers.items():
        yield Comparison(
            work=f"{TRIALS} trials of a PyMC model: `popstudy run` with its start-up and report",
            peer=f"{peer}, scaled from {PEER_TRIALS} trials",
            ours=ours,
            theirs=seconds * TRIALS / PEER_TRIALS,
            agreement=f"posterior means differ from pm.sample's by {max(shifts):.2f} sigma at most",
            agrees=max(shifts) < 0.3,  # four Monte Carlo errors, at 350 effective draws each
        )


def _measure_command_seconds(files: dict[str, str]) -> float:
    """Return the CPU time of the command and its child processes, for the model with errors."""
    second_method = r'\[\[method\]\]\n[^\[]*"errors ignored"[^\[]*'
    with TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(re.sub(second_method, "", text))
        command = f"-m popstudy run dwarf.toml --out dwarf --workers 1 --replicates {TRIALS}"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [sys.executable, *command.split()], cwd=directory, check=True, capture_output=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _build_simuk_study(model: pm.Model) -> Callable[[], None]:
    import simuk

    study = simuk.SBC(model, num_simulations=PEER_TRIALS, sample_kwargs=dict(SETTINGS), seed=1)
    return study.run_simulations
