import numpy as np
import pytest
import xarray as xr

from popstudy.popsim.catalogue import PER_OBJECT_FIELDS, Catalogue, Samples, Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.storage import load_catalogue, write_catalogue
from popstudy.popsim.truth import Truth

POINTS = [[1, 2], [3, 4], [5, 7]]
SAMPLES = {
    "values": [[1, 2], [1, 3], [3, 4], [5, 7]],
    "offsets": [0, 2, 3, 4],
    "log_prior": [0] * 4,
}
SELECTION = {"points": POINTS, "log_weights": [0, 1, 2], "generated": 10}


def make_catalogue():
    return Catalogue(
        points=POINTS,
        coordinates=["a", "b"],
        definitions={"a": "ln(m)"},
        errors=[[[1, 3], [1, 1]]] * 3,
        correlations=[[1, 0.5], [0.5, 1]],
        limits=[[0, 1], [-1, 0], [0, 0]],
        resolution=[0.5, 1],
        weights=[1, 2, 3],
        samples=Samples(**SAMPLES, latent={"z": [0.1, 0.2, 0.3, 0.4]}),
        selection=Selection(**SELECTION, latent={"z": [1, 2, 3]}),
        truth=Truth(parameters={"mu": [1.0, 2.0]}),
        columns={"name": ["x", "y", "z"]},
    )


@pytest.mark.parametrize("objects", [[1, 2], [-2, -1], [False, True, True]])
def test_take_selects_every_field(objects):
    catalogue = make_catalogue()
    subset = catalogue.take(objects)
    for name in PER_OBJECT_FIELDS:
        np.testing.assert_array_equal(getattr(subset, name), getattr(catalogue, name)[1:])
    assert subset.errors[0].tolist() == [2, 1] and subset.asymmetries[0].tolist() == [0.5, 0]
    assert subset.columns["name"].tolist() == ["y", "z"]
    assert subset.samples.latent["z"].tolist() == [0.3, 0.4]


def test_write_catalogue_round_trips_every_field(tmp_path):
    catalogue = make_catalogue()
    write_catalogue(catalogue, tmp_path / "c.nc")
    loaded = load_catalogue(xr.load_dataset(tmp_path / "c.nc"))
    for name in PER_OBJECT_FIELDS:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(catalogue, name))
    assert loaded.definitions == catalogue.definitions and loaded.selection.latent[
        "z"
    ].tolist() == [1, 2, 3]
    np.testing.assert_array_equal(loaded.samples.latent["z"], catalogue.samples.latent["z"])
    assert loaded.truth.parameters["mu"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"points": [[1, 2], [3]]}, "equal length"),
        ({"points": [["a", "b"]]}, "real numbers"),
        ({"points": np.ma.masked_equal([1, 2], 2)}, "finite"),
        ({"coordinates": ["a", "a"]}, "`coordinates`"),
        ({"errors": [1, 2, 3]}, r"`errors`.*\(3, 2\)"),
        ({"errors": -np.ones((3, 2))}, "`errors`"),
        ({"errors": POINTS, "correlations": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ({"limits": np.full((3, 2), 2)}, "`limits`"),
        ({"resolution": -1}, "`resolution`"),
        ({"weights": [1, 0, 1]}, "positive"),
        ({"weights": [1, 1]}, r"`weights`.*\(3,\)"),
        ({"columns": {"name": ["a"]}}, "'name'"),
        ({"samples": SAMPLES}, "popstudy.Samples"),
        ({"points": [1, 2, 3], "samples": Samples(**SAMPLES)}, "1 coordinates"),
        ({"points": [1, 2, 3], "selection": Selection(**SELECTION)}, "1 coordinates"),
        ({"truth": Truth(points=[1, 2, 3])}, "`truth.points`"),
    ],
)
def test_catalogue_rejects_invalid_fields(fields, cause):
    with pytest.raises(InputError, match=cause):
        Catalogue(**{"points": POINTS} | fields)


@pytest.mark.parametrize(
    ("component_type", "fields"),
    [
        *(
            (Samples, {"offsets": offsets})
            for offsets in ([0, 2, 9], [1, 4], [0, 2, 2, 4], [0, 1.5, 4], [])
        ),
        (Samples, {"log_prior": [0]}),
        (Samples, {"log_prior": [0, 0, 0, -np.inf]}),
        (Samples, {"values": np.full((4, 2), np.nan)}),
        (Selection, {"log_weights": [0, np.nan, 0]}),
        (Selection, {"log_weights": [0]}),
        (Selection, {"generated": 2}),
    ],
)
def test_samples_and_selection_name_the_invalid_field(component_type, fields):
    with pytest.raises(InputError, match=next(iter(fields))):
        component_type(**(SAMPLES if component_type is Samples else SELECTION) | fields)
