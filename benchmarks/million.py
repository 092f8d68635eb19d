"""The driver's memory over a million trivial trials: python -m benchmarks.million"""

import resource
import tempfile
import time

import popstudy
from benchmarks.runner import make_trivial_study

if __name__ == "__main__":
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        results = popstudy.run(make_trivial_study(1_000_000), out, workers=2)
    finished = int((results.dataset["status"] == "ok").sum())
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    seconds = time.perf_counter() - start
    print(
        f"{finished:,} trials in {seconds:.0f} s, report included; driver's peak {megabytes:.0f} MB"
    )
