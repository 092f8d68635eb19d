"""Format detection by signature, and the options that resolve ambiguous input."""

import h5py
import numpy as np
import pandas as pd
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue
from popstudy.studies.plugins.plugin import load_source

RNG = np.random.default_rng(0)
NARROW = pd.DataFrame(RNG.uniform([18, 15], [20, 18], (40, 2)), columns=["m1", "m2"])
WIDE = NARROW.mul(np.exp(RNG.normal(size=40)), axis=0)
SOURCE_NAMES = {"m1": "mass_1_source", "m2": "mass_2_source"}


def write_table(path, table):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(dict(table.items()))
    else:
        table.to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("name", "table", "object_count"),
    [
        ("star_samples.csv", NARROW, 40),
        ("posterior_medians.csv", WIDE.rename(columns=SOURCE_NAMES), 40),
        ("population.h5", WIDE.rename(columns=SOURCE_NAMES), 40),
        ("stars.csv", NARROW.assign(logL=3.0), 40),
        ("spectra.csv", NARROW.assign(name=["a", "b"] * 20), 40),
        ("GW150914.csv", NARROW, 1),
        ("run.csv", WIDE.assign(log_likelihood=3.0), 1),
    ],
)
def test_read_catalogue_distinguishes_objects_from_samples(tmp_path, name, table, object_count):
    assert len(read_catalogue(write_table(tmp_path / name, table))) == object_count


@pytest.mark.parametrize(
    ("name", "table"), [("run.h5", NARROW.rename(columns=SOURCE_NAMES)), ("GW150914.csv", WIDE)]
)
def test_read_catalogue_rejects_ambiguous_rows(tmp_path, name, table):
    path = write_table(tmp_path / name, table)
    with pytest.raises(InputError, match="rows=samples or rows=objects"):
        read_catalogue(path)
    assert [len(read_catalogue(path, rows=rows)) for rows in ("samples", "objects")] == [1, 40]


@pytest.mark.parametrize(
    "table",
    [
        {"f0": [0.2, -1, 3, 1], "f1": [0, 0, 0, 1.5]},
        {"f0": [2e-13, 1e-12, 3e-13, 4e-14], "f1": [1e-14, 2e-13, 5e-14, 3e-13]},
    ],
)
def test_read_catalogue_does_not_mistake_features_for_pulsars(table):
    assert read_catalogue(table).coordinates == ("f0", "f1")


def test_read_catalogue_records_psrcat_version(tmp_path):
    (tmp_path / "a.db").write_text("# CATALOGUE 2.0.0\nPSRJ J1000+01\nP0 0.3\nP1 1E-15\n@---\n")
    assert "version 2.0.0" in read_catalogue(tmp_path / "a.db").notes[0]


def make_repeated_analyses(scatter):
    table = pd.DataFrame({"Name": [f"Obj {i}" for i in range(12) for _ in "ABC"]})
    periods = np.repeat(np.arange(12.0), 3) + np.random.default_rng(1).normal(0, scatter, 36)
    return table.assign(Pipeline=list("ABC") * 12, period=periods)


def test_read_catalogue_requires_choice_among_repeated_analyses():
    table = make_repeated_analyses(0.05)
    with pytest.raises(InputError, match=r"24 of 36 rows.*Pipeline == 'A'.*repeats=first"):
        read_catalogue(table)
    assert len(read_catalogue(table, where="Pipeline == 'A'")) == 12
    assert len(read_catalogue(table, repeats="all")) == 36
    assert read_catalogue(table, repeats="last").points[:, 0].tolist() == list(table.period[2::3])


def test_read_catalogue_keeps_dissimilar_rows_with_one_name():
    assert read_catalogue(make_repeated_analyses(5)).notes == ("Kept 36 of 36 rows.",)


def test_read_catalogue_applies_guess_missing():
    table = {"parent": ["-9999", "SRC7", "-9999"], "flux": [1.5, 2.5, -99]}
    assert len(read_catalogue(table, columns="flux", where="missing(parent)")) == 1
    assert len(read_catalogue(table, columns="flux", guess_missing=False)) == 3


def test_read_catalogue_truncates_column_list_in_error():
    with pytest.raises(InputError, match="and 270 more"):
        read_catalogue({f"c{i}": [1.5, 2.5, 0.5] for i in range(300)})


def test_read_catalogue_selects_compas_compact_binaries(tmp_path):
    with h5py.File(tmp_path / "compas.h5", "w") as file:
        for group, size in (("BSE_Double_Compact_Objects", 20), ("BSE_Switch_Log", 40)):
            file.create_group(group).update({f"Mass({i})": WIDE[f"m{i}"][:size] for i in (1, 2)})
    assert len(read_catalogue(tmp_path / "compas.h5")) == 20
    source = load_source("binaries", {"table": tmp_path / "compas.h5", "size": 5})
    assert "Kept 20 of 20 rows" in source(np.random.default_rng(0)).notes[0]
