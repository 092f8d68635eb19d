"""Population synthesis against PsrPopPy's `evolve`, both with NE2001 and the Parkes survey.

PsrPopPy is not on PyPI. Build the Fortran libraries of github.com/evanocathain/PsrPopPy3 as its
README says, and set PSRPOPPY to the directory that holds the package `psrpoppy`.
"""

import os
import random
import sys
import tracemalloc
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from scipy import stats

from benchmarks.harness import Comparison, MissingPeerError, measure_cpu_seconds
from popstudy.popsim.arrays import Floats
from popstudy.popsim.pulsars.electrons import NE2001, SCATTERING_INDEX
from popstudy.popsim.pulsars.models import MODELS, apply_options
from popstudy.popsim.pulsars.source import simulate_pulsars
from popstudy.popsim.pulsars.synthesis import run_synthesis

SIZE = 905
# PsrPopPy follows one pulsar after another, so its cost is in proportion to its detections.
PEER_SIZE = 200
# What PsrPopPy fixes in its code or its survey file, where that differs from Model I.
AS_PSRPOPPY = {
    "arms": "faucher-giguere-kaspi",
    "death_line": 0.17e12,
    "duty_cycle": 0.027,  # its width is 0.05 (P / ms)^0.9 ms, here at the median period
    "survey": {"gain_k_per_jy": 0.6, "receiver_k": 25},
}


@dataclass(frozen=True)
class BhatScattering:
    """NE2001's DM, scattered as PsrPopPy does it: Bhat et al. (2004), with 0.8 dex of noise."""

    rng: np.random.Generator

    def integrate_sight_lines(self, *sight_lines: Floats) -> tuple[Floats, Floats]:
        dm, _ = NE2001().integrate_sight_lines(*sight_lines)
        x = np.log10(dm)
        at_1400_mhz_s = 1e-3 * 10 ** self.rng.normal(0.154 * x + 1.07 * x**2 - 7.02, 0.8)
        return dm, at_1400_mhz_s / 1.4**SCATTERING_INDEX


def compare() -> Iterator[Comparison]:
    evolve = _import_peer()
    theirs, detected = measure_cpu_seconds(lambda: _collect_detections(evolve), repeats=1)

    rng = np.random.default_rng(1)
    model = replace(apply_options(MODELS["I"], AS_PSRPOPPY), electrons=BhatScattering(rng))
    matched = run_synthesis(model, 10 * SIZE, rng).columns
    p_values = {
        name: stats.ks_2samp(values, matched[name]).pvalue for name, values in detected.items()
    }
    total, _ = measure_cpu_seconds(
        lambda: [simulate_pulsars(rng, size=SIZE) for _ in range(10)], repeats=1
    )
    tracemalloc.start()
    simulate_pulsars(rng, size=SIZE)
    peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    summary = ", ".join(f"{name} {p:.2f}" for name, p in p_values.items())
    yield Comparison(
        work=f"Pulsar Model I, {SIZE} detections (in {peak_mb:.0f} MB of arrays)",
        peer=f"PsrPopPy's evolve (scaled from {PEER_SIZE} detections)",
        ours=total / 10,
        theirs=theirs * SIZE / PEER_SIZE,
        agreement=f"KS p-values of the detections, under its assumptions: {summary}",
        agrees=bool(min(p_values.values()) > 0.01 / len(p_values)),
    )


def _import_peer() -> Any:
    if "PSRPOPPY" not in os.environ:
        raise MissingPeerError(
            "Build github.com/evanocathain/PsrPopPy3, and set PSRPOPPY to its directory."
        )
    # Its modules import each other by their bare names.
    sys.path.append(str(Path(os.environ["PSRPOPPY"], "psrpoppy")))
    import evolve

    return evolve


def _collect_detections(evolve: Any) -> dict[str, list[float]]:
    """Run `generate`, with the survey patched to record detections among the active pulsars."""
    detected_pulsars = []

    class RecordingSurvey(evolve.Survey):
        def SNRcalc(self, pulsar: Any, population: Any) -> float:
            signal_to_noise = super().SNRcalc(pulsar, population)
            if signal_to_noise > self.SNRlimit:
                detected_pulsars.append(pulsar)
            return signal_to_noise

    random.seed(1)
    with mock.patch.object(evolve, "Survey", RecordingSurvey):
        evolve.generate(
            PEER_SIZE,
            surveyList=["PMSURV"],
            age_max=5e8,
            braking_index=3,
            birthVModel="exp",
            siDistPars=[-1.6, 0],
            nostdout=True,
        )
    return {
        "period": [pulsar.period / 1000 for pulsar in detected_pulsars],
        "period_derivative": [pulsar.pdot for pulsar in detected_pulsars],
        "distance": [pulsar.dtrue for pulsar in detected_pulsars],
        "dm": [pulsar.dm for pulsar in detected_pulsars],
    }
