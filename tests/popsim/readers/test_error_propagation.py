"""Propagation of limits, errors, weights and rounding from columns to coordinates."""

import numpy as np
import pandas as pd
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue

MASS = [1.0, 2.0, 4.0]


def has_note(catalogue, text):
    return any(text in note for note in catalogue.notes)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ({"mass": ["1", "<2", ">4"]}, {}),
        ({"mass": MASS, "masslim": [np.nan, 1, -1]}, {}),
        ({"mass": MASS, "l_mass": ["", "<", ">"]}, {}),
        ({"mass": MASS, "kind": ["no", "UL", "lower"]}, {"limits": "mass=kind"}),
        ({"mass": MASS, "kind": list("xAB")}, {"limits": "(kind == 'A') - (kind == 'B')"}),
    ],
)
def test_read_catalogue_propagates_limits_through_expressions(table, options):
    catalogue = read_catalogue(table, columns="log10(mass),1/mass", **options)
    assert catalogue.limits.tolist() == [[0, 0], [1, -1], [-1, 1]]
    assert has_note(catalogue, "1 upper limits and 1 lower limits")


def test_read_catalogue_validates_flag_columns():
    table = {"mag": MASS, "maglim": [21.5, 22, 1], "l_mag": [1, 0, 0]}
    assert read_catalogue(table, columns="mag").limits[:, 0].tolist() == [1, 0, 0]
    assert read_catalogue(table, columns="mag", limits="mag=0").limits is None
    with pytest.raises(InputError, match=r"maglim contains '21\.5'"):
        read_catalogue(table, columns="mag", limits="mag=maglim")


def test_read_catalogue_excludes_unbounded_rows():
    table = {"a": ["<1", "<1", "1", "3"], "b": ["<2", ">2", "<2", "4"]}
    catalogue = read_catalogue(table, columns="a/b")
    assert catalogue.limits[:, 0].tolist() == [1, -1, 0] and has_note(
        catalogue, "Excluded 1: its limits"
    )
    assert len(read_catalogue({"a": ["<3", "1"]}, columns="abs(a - 2)")) == 1


def test_read_catalogue_accepts_limits_without_errors():
    table = {"a": ["<1", "2", "3"], "e": [np.nan, 0.1, np.nan]}
    assert read_catalogue(table, columns="a", errors="e").errors[:, 0].tolist() == [0, 0.1]
    assert len(read_catalogue(table, columns="a", where="not contains(a, '<')")) == 2
    assert has_note(read_catalogue(table, columns="a", where="a < 3"), "at its bound")
    with pytest.raises(InputError, match="'a' contains limits"):
        read_catalogue(table, columns="a", weights="a")


def test_read_catalogue_swaps_asymmetric_errors_if_decreasing():
    table = {"m": [10.0], "lo": [-1.0], "hi": [3.0]}
    catalogue = read_catalogue(table, columns="m,-2*m", errors="m=lo:hi")
    np.testing.assert_allclose(catalogue.measurements.errors[0], [[1, 3], [6, 2]], rtol=1e-6)


def test_read_catalogue_uses_errors_in_cells():
    table = {"a": ["3.66(1)", "2±0.5", "7"], "b": MASS}
    catalogue = read_catalogue(table, columns="a,b", errors="b=0.2")
    np.testing.assert_allclose(catalogue.errors, [[0.01, 0.2], [0.5, 0.2], [0, 0.2]])
    assert read_catalogue(table, columns="a").errors[0, 0] == pytest.approx(0.01)
    assert has_note(catalogue, "1 cells of a have no error")


@pytest.mark.parametrize("heading", ["g_r_corr", "rgcor"])
def test_read_catalogue_correlated_errors_match_jacobian(heading):
    table = {"g": [18.0], "r": [17.0], "i": [2.0], heading: [0.4]}
    catalogue = read_catalogue(table, columns="g-r,r-ln(i)", errors="0.1,0.2,0.3")
    jacobian = np.array([[1, -1, 0], [0, 1, -0.5]])
    columns = np.array([[0.01, 0.008, 0], [0.008, 0.04, 0], [0, 0, 0.09]])
    covariance = catalogue.measurements.gaussian_errors()[1][0]
    np.testing.assert_allclose(covariance, jacobian @ columns @ jacobian.T, rtol=1e-6)


def test_read_catalogue_propagates_rounding():
    rng = np.random.default_rng(0)
    ticks, noise = np.ceil(rng.gamma(4, 2, 1000)), rng.normal(size=1000)
    measured = read_catalogue({"t": ticks, "y": noise}, columns="ln(t),y-t").measurements
    common = (ticks > 1) & (ticks < 15)
    np.testing.assert_allclose(np.exp(measured.lower[common, 0]), ticks[common] - 0.5)
    np.testing.assert_allclose(np.exp(measured.upper[common, 0]), ticks[common] + 0.5)
    np.testing.assert_allclose((measured.upper - measured.lower)[common, 1], 1)


def test_read_catalogue_converts_edge_pileup_to_limit():
    rng = np.random.default_rng(1)
    high, low = np.minimum(rng.normal(750, 80, 300), 800), rng.normal(450, 20, 300)
    catalogue = read_catalogue({"high": high, "low": low}, columns="high-low")
    np.testing.assert_array_equal(catalogue.limits[:, 0], -1 * (high == 800))
    assert any("high" in note and "pile-up" in note for note in catalogue.notes)


def test_read_catalogue_evaluates_weights():
    table = {"x": [*MASS, 5], "c": [0.5, 0, np.nan, 0.1]}
    catalogue = read_catalogue(table, columns="x", weights="1/c")
    assert catalogue.weights.tolist() == [2, 10] and has_note(catalogue, "Excluded 2: the weight")
    with pytest.raises(InputError, match="weights=-c"):
        read_catalogue(table, columns="x", weights="-c")


def test_read_catalogue_reports_text_and_approximate_cells():
    catalogue = read_catalogue({"z": [*map(str, range(40)), "~2.5", "see text"]}, columns="z")
    assert len(catalogue) == 41 and has_note(catalogue, "'~2.5'")
    assert has_note(catalogue, "Excluded 1: z contains text, such as 'see text'")


def test_read_catalogue_keeps_conditions_as_labels():
    table = {"x": MASS, "cls": ["aa", "bb", "none"]}
    columns = read_catalogue(
        table, columns="x", keep=["cls == 'aa'", "missing(cls)", "2*x"]
    ).columns
    assert columns["cls == 'aa'"].tolist() == ["cls == 'aa'", *["not (cls == 'aa')"] * 2]
    assert columns["missing(cls)"][2] == "missing(cls)" and columns["2*x"].tolist() == [2, 4, 8]


def test_read_catalogue_lists_most_similar_columns():
    table = pd.DataFrame({f"c{i}": MASS for i in range(200)} | {"period": MASS})
    with pytest.raises(InputError, match=r"Did you mean 'period'.* and 171 more"):
        read_catalogue(table, columns="perod")
