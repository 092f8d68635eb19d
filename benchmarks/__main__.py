"""Run the benchmarks, each in a process of its own: python -m benchmarks [TOPIC]..."""

import importlib
import multiprocessing
import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import Comparison, MissingPeerError

TOPICS = sorted(
    path.stem
    for path in Path(__file__).parent.glob("[a-z]*.py")
    if "\ndef compare(" in path.read_text(encoding="utf-8")
)


def measure(topic: str) -> tuple[list[Comparison], float]:
    """Return a topic's comparisons, and the peak megabytes of the process that ran both sides."""
    comparisons = list(importlib.import_module(f"benchmarks.{topic}").compare())
    return comparisons, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(topics: list[str]) -> int:
    if unknown := set(topics) - set(TOPICS):
        sys.exit(f"Unknown: {', '.join(unknown)}. The topics are {', '.join(TOPICS)}.")
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    agreed = True
    for topic in topics or TOPICS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                comparisons, megabytes = process.submit(measure, topic).result()
            except MissingPeerError as missing:
                print(f"{topic}: skipped. {missing}\n")
                continue
        print(f"{topic} (peak memory {megabytes:,.0f} MB)")
        for row in comparisons:
            print(
                f"  {row.theirs / row.ours:8,.1f} x  {row.work}\n"
                f"{'':14}{row.ours:.3g} against {row.theirs:.3g} {row.unit} for {row.peer}\n"
                f"{'':14}{'agrees' if row.agrees else 'DISAGREES'}: {row.agreement}"
            )
            agreed &= row.agrees
        print(flush=True)
    return 0 if agreed else 1


if __name__ == "__main__":
    # Import by the module's real name, which a spawned process can import.
    sys.exit(importlib.import_module("benchmarks.__main__").main(sys.argv[1:]))
