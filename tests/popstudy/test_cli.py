import subprocess
import sys

import pytest

import popstudy
from popstudy.cli.shared import parse_settings
from popstudy.studies import registry
from popstudy.studies.design.spec import list_campaigns

MAIN_WITH_IMPORT_REPORT = """
import atexit, sys
heavy = {"pymc", "pytensor", "sklearn", "matplotlib", "distributed", "pandas", "xarray", "astropy"}
atexit.register(lambda: print("imported:", sorted(heavy & set(sys.modules))))
from popstudy.cli import main
main()
"""


def run_command(*arguments, directory):
    command = [sys.executable, "-c", MAIN_WITH_IMPORT_REPORT, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_help_imports_no_heavy_library(tmp_path):
    process = run_command("--help", directory=tmp_path)
    assert process.returncode == 0
    assert "forecast" in process.stdout
    assert "imported: []" in process.stdout


def test_list_names_every_item_without_heavy_imports(tmp_path):
    process = run_command("list", directory=tmp_path)
    for name in (*registry.SOURCES, *registry.METHODS, *list_campaigns()):
        assert f"  {name} " in process.stdout
    assert "imported: []" in process.stdout


def test_run_rejects_an_invalid_study_before_heavy_imports(tmp_path):
    text = list_campaigns()["quickstart"].read_text().replace("clusters = 3", "clusterz = 3")
    (tmp_path / "bad.toml").write_text(text)
    process = run_command("run", "bad.toml", "--out", "out", directory=tmp_path)
    assert process.returncode == 2
    assert "Did you mean 'clusters'?" in process.stderr
    assert "Traceback" not in process.stderr
    assert "imported: []" in process.stdout
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", [*registry.SOURCES, *registry.METHODS])
def test_list_describes_every_option(name):
    (item,) = popstudy.list(name).items
    assert item.summary
    assert [option.name for option in item.options if not option.description] == []


def test_simulate_prints_statistics_and_writes_csv(tmp_path):
    process = run_command(
        "simulate", "pulsars", "--set", "size=50", "--out", "p.csv", directory=tmp_path
    )
    assert "births_per_century = " in process.stdout
    assert len((tmp_path / "p.csv").read_text().splitlines()) == 51


def test_simulate_rejects_seed_as_a_setting(tmp_path):
    process = run_command("simulate", "gaussians", "--set", "seed=3", directory=tmp_path)
    assert process.returncode == 2
    assert "--seed" in process.stderr


def test_score_prints_in_an_ascii_locale(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "t.csv").write_text("x,y\n1,4\n3,2\n8,9\n")
    process = run_command("score", "t.csv", "--estimate", "x", "--truth", "0", directory=tmp_path)
    assert process.returncode == 0
    assert "±" in process.stdout


def test_copy_never_overwrites(tmp_path):
    copied = popstudy.copy("quickstart", tmp_path)
    assert copied.read_text() == list_campaigns()["quickstart"].read_text()
    copied.write_text("mine")
    with pytest.raises(popstudy.InputError, match="exists"):
        popstudy.copy("quickstart", tmp_path)
    assert copied.read_text() == "mine"


def test_repr_html_escapes_labels(tmp_path):
    method = {"name": "kmeans", "label": "<b>[red]x"}
    study = {"replicates": 2, "catalogue": {"source": "gaussians"}, "method": [method]}
    results = popstudy.run(study, tmp_path, workers=1, report=False)
    for result in (results, popstudy.status(tmp_path)):
        assert "&lt;b&gt;[red]x" in result._repr_html_()


def test_parse_settings_falls_back_from_toml_to_text():
    settings = ["size=40", "ratio=10:10:20", "model=II", "scale=1e-3", "on=true", "a=[1, 2]"]
    assert parse_settings(settings) == {
        "size": 40,
        "ratio": "10:10:20",
        "model": "II",
        "scale": 0.001,
        "on": True,
        "a": [1, 2],
    }


def test_read_catalogue_does_not_import_numba(tmp_path):
    (tmp_path / "points.csv").write_text("x,y\n1.5,4.2\n3.1,2.7\n8.3,9.9\n")
    code = "import popstudy, sys; popstudy.read_catalogue('points.csv'); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert b"pandas" in process.stdout.split()
    assert b"numba" not in process.stdout.split()
