"""Results in every format version must keep opening, in full. Never rewrite the samples."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import popstudy

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("sample", sorted(STORED.glob("*/run")), ids=lambda path: path.parent.name)
def test_open_results_reads_every_stored_variable(sample, tmp_path):
    directory = shutil.copytree(sample, tmp_path / "run")
    expected = xr.load_dataset(directory / "results.nc")
    results = popstudy.open_results(directory)
    xr.testing.assert_equal(results.dataset[list(expected)], expected)
    assert {"recovery", "coverage", "stability_ari"} <= set(results.scores.measure)
    assert popstudy.status(directory).done == expected.status.size


def test_simulate_draws_mocks_from_a_format_1_fit():
    mock = popstudy.simulate("fit", path=STORED / "format-1/fit", size=2000)
    stored = popstudy.read_catalogue(STORED / "format-1/fit/catalogue.nc")
    assert len(mock.truth.classes) == 2
    # The standard error of the stored objects' mean is about a tenth of their scatter.
    assert (np.abs(mock.points.mean(0) - stored.points.mean(0)) < 0.5 * stored.points.std(0)).all()
