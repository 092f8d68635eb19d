import pandas as pd
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.studies.commands.discriminate import discriminate

STUDY = {
    "replicates": 40,
    "catalogue": {"source": "gaussians", "size": 100},
    "sweep": {"separation": [4, 9]},
    "method": [{"name": "kmeans", "clusters": 2, "label": "=1+1"}],
}


def test_discriminate_has_power_between_cells_and_size_in_the_control(tmp_path):
    table = discriminate(STUDY, tmp_path, workers=1, report=False)
    power = table[table["measure"] == "power"]
    assert set(power["statistic"]) == {"ks", "ellipses", "density"}
    same = power["first"] == power["second"]
    assert (power["value"][~same] > 0.95).all()
    assert (power["value"][same] < 0.05 + 3 * power["mcse"][same]).all()
    assert (table["value"][table["statistic"] == "count"] == 0).all()
    written = pd.read_csv(tmp_path / "discrimination.csv")
    assert written.shape == table.shape
    assert set(written["method"].dropna()) == {"'=1+1"}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"sweep": {}}, r"sweeps \[\]"),
        ({"sweep": {"drop": [0, 0.1]}}, "`drop`"),
        ({"replicates": 20}, "replicates = 20"),
    ],
)
def test_discriminate_rejects_unsuitable_studies(tmp_path, change, expected):
    with pytest.raises(InputError, match=expected):
        discriminate(STUDY | change, tmp_path / "out")
    assert not (tmp_path / "out").exists()
