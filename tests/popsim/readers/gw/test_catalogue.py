"""Consistency between the events and the injections of a catalogue."""

import h5py
import numpy as np
import pandas as pd
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue

MASSES = {"GW1": (36, 29), "GW2": (12, 8), "GW3": (46, 30), "GW4": (23, 2.6), "NS": (1.5, 1.3)}


@pytest.fixture(scope="module")
def injections(tmp_path_factory):
    """Flat in m1 from 2 to 100, in m2 from 2 to m1, and in redshift up to 1."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("search") / "injections.h5"
    m1 = rng.uniform(2, 100, 20_000)
    with h5py.File(path, "w") as file:
        file.update(mass_1=m1, mass_ratio=rng.uniform(2, m1) / m1, redshift=rng.random(len(m1)))
        file.update(prior=m1 / (m1 - 2) / 98, total_generated=len(m1), analysis_time=1.0)
    return path


def make_events(*names):
    scatter = np.exp(np.linspace(-0.1, 0.1, 50))
    tables = [
        pd.DataFrame(
            {"event": name, "mass_1_source": m1 * scatter, "mass_2_source": m2 / scatter**0.2}
        )
        for name in names
        for m1, m2 in [MASSES[name]]
    ]
    return pd.concat(tables)


@pytest.mark.parametrize("columns", [None, "m1"])
def test_read_catalogue_rejects_events_below_injected_masses(injections, columns):
    with pytest.raises(InputError, match=r"m2: NS\. .*mass_2_source > 2"):
        read_catalogue(make_events(*MASSES), injections=injections, columns=columns)


def test_read_catalogue_applies_cut_in_gap_to_injections(injections):
    where = "m2 > 4 and name != 'GW1'"
    catalogue = read_catalogue(make_events(*MASSES), injections=injections, where=where)
    assert list(catalogue.columns["name"]) == ["GW2", "GW3"]
    assert np.exp(catalogue.selection.points[:, 1].min()) == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize("where", ["m1 > 45", "m2 > 4 and q > 0.65", "m2 > 4 or name == 'GW4'"])
def test_read_catalogue_rejects_other_cuts_with_injections(injections, where):
    with pytest.raises(InputError, match=r"Fit\.rate"):
        read_catalogue(make_events(*MASSES), injections=injections, where=where)
    assert len(read_catalogue(make_events(*MASSES), where=where))
