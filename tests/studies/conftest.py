import textwrap

import pytest

from popstudy.studies.runner.connect import connect
from popstudy.studies.runner.worker import close_idle_sandboxes

TOY = """
import os, time
from pathlib import Path
import numpy as np
import popstudy

def log(line):
    with Path(__file__).with_name("calls.log").open("a") as file:
        file.write(line + "\\n")

def simulate_pair(rng, size=30, gap=8.0):
    log("catalogue")
    labels = rng.integers(2, size=size)
    truth = popstudy.Truth(labels=labels, classes=("low", "high"), fractions=[0.5, 0.5])
    points = rng.normal(size=(size, 2)) + gap * labels[:, None]
    return popstudy.Catalogue(points=points, truth=truth)

def split(catalogue, rng, at=4.0, jitter=0.0, pause=0.0):
    log(f"split {len(catalogue)}")
    time.sleep(pause)
    return (catalogue.points[:, 0] > at + jitter * rng.normal()).astype(int)
"""


@pytest.fixture(scope="session")
def client():
    """Two workers whose sandboxes persist between runs, since starting one takes a second."""
    with connect(workers=2) as connected, pytest.MonkeyPatch.context() as patch:
        run_on_workers = connected.run

        def run(function, *arguments, **options):
            if function is not close_idle_sandboxes:
                return run_on_workers(function, *arguments, **options)
            return {}

        patch.setattr(connected, "run", run)
        yield connected


class Project:
    """A user's directory, with a plug-in file that logs its calls."""

    def __init__(self, directory):
        self.directory = directory
        self.out = directory / "out"
        self.write_code()

    def write_code(self, extra_code="", name="toy.py"):
        (self.directory / name).write_text(TOY + textwrap.dedent(extra_code))

    def write_study(
        self, body="", *, header="replicates = 4", catalogue="", methods=("toy.py:split",)
    ):
        tables = "".join(f'[[method]]\nname = "{name}"\n' for name in methods)
        head = (
            f'name = "toy"\n{header}\n[catalogue]\nsource = "toy.py:simulate_pair"\n{catalogue}\n'
        )
        path = self.directory / "study.toml"
        path.write_text(head + tables + textwrap.dedent(body))
        return path

    def pop_calls(self):
        """Return and clear the logged calls."""
        log = self.directory / "calls.log"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return lines


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def run(project, client):
    """Run a study into the project's directory, on warm workers and without the report."""
    import popstudy

    def run(study, out=project.out, **options):
        return popstudy.run(study, out, client=client, report=False, **options)

    return run
