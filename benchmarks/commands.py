"""Wall seconds of each command, from the shell and from Python, at a usual size and ten times that.

    python -m benchmarks.commands

The Python calls share one process, so they leave out the imports.
"""

import contextlib
import io
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import popstudy
from benchmarks.rates import print_row

STUDY = """replicates = {replicates}
[catalogue]
source = "gaussians"
size = {size}
ratio = "3:1"
separation = 8
[[method]]
name = "gmm-modes"
[[check]]
measure = "recovery"
min = 0.8
"""
PRIOR = """replicates = 1000
[catalogue]
source = "gaussians"
[prior]
separation = "uniform(3, 9)"
"""


class Job(NamedTuple):
    """A command, as the function's arguments. In the shell, its keywords are flags."""

    label: str
    command: str
    arguments: list[str]
    flags: dict[str, Any]


def prepare_jobs(scale: int) -> Iterator[Job]:
    """Write the inputs for this multiple of the usual sizes, and list the commands on them."""
    popstudy.simulate("gaussians", size=1000 * scale, separation=6.0, out="points.csv")
    popstudy.simulate("binaries", size=400 * scale, out="binaries.nc")
    popstudy.simulate("mergers", size=70 * scale, out="mergers.nc")
    Path("study.toml").write_text(STUDY.format(replicates=100 * scale, size=200))
    Path("forecast.toml").write_text(STUDY.format(replicates=20 * scale, size=50))
    Path("prior.toml").write_text(PRIOR)
    estimates = np.random.default_rng(0).normal(size=10_000 * scale)
    pd.DataFrame({"b": estimates, "se": 1.0}).to_csv("estimates.csv", index=False)

    yield Job("`fit`, 1000 points", "fit", ["points.csv"], {})
    yield Job("`fit`, 400 binaries with posteriors", "fit", ["binaries.nc"], {})
    yield Job("`fit`, rate curves of 70 mergers", "fit", ["mergers.nc"], {})
    yield Job(
        "`fit`, the same with `hierarchical`", "fit", ["mergers.nc"], {"method": "hierarchical"}
    )
    yield Job("`audit`, 1000 points", "audit", ["points.csv"], {})
    yield Job("`run`, 100 trials of `gmm-modes`", "run", ["study.toml"], {"out": "run"})
    yield Job("`report` on that run", "report", ["run"], {})
    yield Job("`check` of it", "check", ["run"], {})
    yield Job(
        "`forecast`, 20 replicates", "forecast", ["forecast.toml"], {"target": "recovery=0.9"}
    )
    yield Job("`infer`, 1000 simulations of 1000 points", "infer", ["prior.toml", "points.csv"], {})
    scoring = {"estimate": "b", "se": "se", "truth": 0}
    yield Job("`score`, 10,000 estimates", "score", ["estimates.csv"], scoring)


def run_in_shell(job: Job) -> None:
    flags = [f"--{name}={value}" for name, value in job.flags.items()]
    command = [sys.executable, "-m", "popstudy", job.command, *job.arguments, *flags]
    subprocess.run(command, check=True, capture_output=True)


def run_in_python(job: Job) -> None:
    with contextlib.redirect_stderr(io.StringIO()):
        getattr(popstudy, job.command)(*job.arguments, **job.flags)


def time_jobs(call: Callable[[Job], None], scale: int) -> dict[str, float]:
    seconds = {}
    with TemporaryDirectory() as directory, contextlib.chdir(directory):
        for job in prepare_jobs(scale):
            start = time.perf_counter()
            call(job)
            seconds[job.label] = time.perf_counter() - start
    return seconds


def main() -> None:
    time_jobs(run_in_python, 1)  # imports the libraries, and compiles
    shell = [time_jobs(run_in_shell, scale) for scale in (1, 10)]
    python = [time_jobs(run_in_python, scale) for scale in (1, 10)]
    print_row("command", "shell", "ten times", "Python", "ten times")
    for label in shell[0]:
        print_row(label, *(f"{column[label]:.1f}" for column in (*shell, *python)))


if __name__ == "__main__":
    main()
