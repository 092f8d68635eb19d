"""Time the readers: a large CSV against pandas, and the ATNF Pulsar Catalogue against psrqpy."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Comparison, MissingPeerError, measure_cpu_seconds
from popstudy import read_catalogue


def compare() -> Iterator[Comparison]:
    yield from _compare_large_csv()
    yield from _compare_psrcat()


def _compare_large_csv() -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1_000_000, 3)).round(6), columns=["x", "y", "z"])
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "large.csv")
        table.rename(index="s{}".format).to_csv(path, index_label="name")
        seconds, catalogue = measure_cpu_seconds(lambda: read_catalogue(path, columns="x,y"))
        peer_seconds, frame = measure_cpu_seconds(lambda: pd.read_csv(path))
    is_equal = np.allclose(frame[["x", "y"]], catalogue.points, rtol=1e-12, atol=0)
    yield Comparison(
        work="Read a CSV of a million named rows into a catalogue",
        peer="pandas.read_csv (which only parses)",
        ours=seconds,
        theirs=peer_seconds,
        agreement=f"{'The same' if is_equal else 'Different'} 2,000,000 values",
        agrees=is_equal,
    )


def _compare_psrcat() -> Iterator[Comparison]:
    path = Path(os.environ.get("POPSTUDY_DATA", ""), "pulsars", "psrcat_v1.68.db")
    if not path.is_file():
        raise MissingPeerError("Set POPSTUDY_DATA to the directory of public catalogues.")
    try:
        from psrqpy.utils import get_catalogue
    except ImportError:
        raise MissingPeerError("pip install psrqpy") from None

    seconds, catalogue = measure_cpu_seconds(
        lambda: read_catalogue(path, columns="P0", keep="PSRJ")
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        peer_seconds, table = measure_cpu_seconds(
            lambda: get_catalogue(path_to_db=str(path), pandas=True)
        )
    periods = table["P0"].fillna(1 / table["F0"]).dropna()
    is_equal = len(periods) == len(catalogue) and np.allclose(
        periods, catalogue.points[:, 0], rtol=1e-12
    )
    yield Comparison(
        work="Read psrcat.db, version 1.68",
        peer="psrqpy (which also converts positions)",
        ours=seconds,
        theirs=peer_seconds,
        agreement=f"{'The same' if is_equal else 'Different'} {len(periods)} periods",
        agrees=bool(is_equal),
    )
