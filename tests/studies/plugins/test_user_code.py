import runpy
import subprocess
import sys
import textwrap
from collections.abc import Callable
from importlib import metadata

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import popstudy
from popstudy.popsim.user_density import UserDensity
from popstudy.studies.plugins.plugin import load_method

SEPARATED_STUDY = {
    "replicates": 3,
    "catalogue": {"source": "gaussians", "size": 40, "separation": 20},
}


def test_run_accepts_scikit_learn_clusterers(run):
    methods = [
        {"name": "sklearn.cluster:KMeans", "n_clusters": 2},
        {"name": KMeans(), "n_clusters": 2},
        {"name": make_pipeline(StandardScaler(), KMeans(2, n_init=10))},
    ]
    results = run(SEPARATED_STUDY | {"method": methods})
    assert (results.dataset.recovered == 1).all()
    assert "coverage" not in set(results.scores.measure)


def test_load_method_seeds_an_unseeded_clusterer():
    catalogue = popstudy.Catalogue(points=np.random.default_rng(0).random((200, 2)))
    method = load_method(KMeans(9, n_init=1))
    first, same, other = (method(catalogue, np.random.default_rng(s)).labels for s in (1, 1, 2))
    assert (first == same).all()
    assert (first != other).any()


def test_run_isolates_a_method_that_modifies_its_input(run):
    def overwrite_input(catalogue, rng):
        catalogue.points[:] = 0
        catalogue.truth.labels[:] = 0
        return catalogue.truth.labels

    methods = [{"name": overwrite_input}, {"name": KMeans(2)}]
    assert run(SEPARATED_STUDY | {"method": methods}).dataset.recovered.values.tolist() == [
        [0] * 3,
        [1] * 3,
    ]


def test_fingerprint_of_a_notebook_function_covers_code_and_globals(run):
    def define_in_cell(number, limit):
        scope = {"__name__": "__main__"}
        text = f"limit = {limit}\ndef split(catalogue, rng): return catalogue.points[:, 0] > limit"
        exec(compile("\n" * number + text, f"<cell {number}>", "exec"), scope)
        return SEPARATED_STUDY | {"method": [{"name": scope["split"]}]}

    run(define_in_cell(1, limit=10))
    run(define_in_cell(2, limit=10))
    with pytest.raises(popstudy.InputError, match="Changed: split"):
        run(define_in_cell(3, limit=11))


def test_fingerprint_distinguishes_lambda_source_and_method(run):
    method = {"name": lambda catalogue, rng: catalogue.points[:, 0] > 0}
    study = {"replicates": 2, "method": [method]}
    run(study | {"catalogue": {"source": lambda rng: rng.normal(size=9)}})
    with pytest.raises(popstudy.InputError, match="Changed: <lambda> of the source"):
        run(study | {"catalogue": {"source": lambda rng: rng.normal(size=10)}})


def test_fingerprint_ignores_docstrings(tmp_path):
    def compute_fingerprints(docstring, limit=1):
        text = f"def cut(catalogue, rng):\n    {docstring}\n    return [None, {limit}, rng]\n"
        (tmp_path / "user.py").write_text(f"{docstring}\n{text}")
        exec(text, scope := {"__name__": "__main__"})
        return [
            load_method(reference).compute_fingerprint()
            for reference in (f"{tmp_path}/user.py:cut", scope["cut"])
        ]

    assert (
        compute_fingerprints("")
        == compute_fingerprints("'One.'")
        == compute_fingerprints("'Another.'")
    )
    assert all(
        a != b
        for a, b in zip(compute_fingerprints(""), compute_fingerprints("", limit=2), strict=True)
    )


def test_fingerprint_uses_distribution_versions(tmp_path):
    (tmp_path / "user.py").write_text("import PIL, yaml\ndef cut(catalogue, rng): pass")
    parts = load_method(f"{tmp_path}/user.py:cut").compute_fingerprint()
    assert parts["PIL of the method"] == metadata.version("pillow")
    assert parts["yaml of the method"] == metadata.version("PyYAML")


def test_run_sends_and_fingerprints_a_callable_option(project, run):
    def split(catalogue, rng, rule: Callable):
        return rule(catalogue.points[:, 0])

    def make_study(rule):
        return SEPARATED_STUDY | {"method": [{"name": split, "rule": rule}]}

    named = f"{project.directory}/rule.py:rule"
    (project.directory / "rule.py").write_text("def rule(x): return x > x.mean()")
    assert (run(make_study(named)).dataset.recovered == 1).all()
    assert (run(make_study(lambda x: x > x.max())).dataset.recovered == 0).all()
    (project.directory / "rule.py").write_text("def rule(x): return x > 0")
    with pytest.raises(popstudy.InputError, match=r"Changed: rule\.py"):
        run(make_study(named))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def cluster(catalogue): pass", r"must take \(catalogue, rng\) first"),
        ("def clusters(catalogue, rng): pass", "Did you mean 'clusters'"),
        ("def cluster(catalogue, rng, k): pass", "option 'k'"),
        ("\ndef cluster(:", "syntax error at line 2"),
        ("\n\nimport missing_library", "line 3.*missing_library"),
    ],
)
def test_run_rejects_an_invalid_plugin_before_any_trial(project, run, code, expected):
    (project.directory / "user.py").write_text(code)
    with pytest.raises(popstudy.InputError, match=expected):
        run(project.write_study(methods=["user.py:cluster"]))
    assert not project.out.exists()


def test_run_accepts_modules_named_like_our_packages(tmp_path):
    (tmp_path / "inference.py").write_text("def get_midrange(x): return (x.min() + x.max()) / 2")
    (tmp_path / "clustering.py").write_text(
        "import inference\n"
        "def cluster(catalogue, rng):\n"
        "    return catalogue.points[:, 0] > inference.get_midrange(catalogue.points[:, 0])"
    )
    script = f"""
        import clustering, popstudy
        names = [clustering.cluster, "clustering.py:cluster", "clustering:cluster"]
        study = {SEPARATED_STUDY} | {{"method": [{{"name": name}} for name in names]}}
        print(popstudy.run(study, "out", workers=1, report=False).dataset.recovered.values.sum())
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    for _ in range(2):  # a new process finds the same fingerprints
        done = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.stdout, done.stderr) == ("9.0\n", "")


def test_simulate_loads_copies_of_a_file_separately(tmp_path):
    code = """
        from pathlib import Path
        import popstudy

        def source(rng):
            return popstudy.Catalogue(points=[float(Path(__file__).with_name("x").read_text())])
    """
    for value in "12":
        (tmp_path / value).mkdir()
        (tmp_path / value / "x").write_text(value)
        (tmp_path / value / "user.py").write_text(textwrap.dedent(code))
        assert popstudy.simulate(f"{tmp_path / value}/user.py:source").points.item() == int(value)


def test_run_flushes_files_left_open_by_user_code(project):
    project.write_code("""
        notes = Path(__file__).with_name("notes.txt").open("a")

        def write_note(catalogue, rng):
            notes.write("fitted\\n")
            return catalogue.truth.labels
    """)
    popstudy.run(
        project.write_study(methods=["toy.py:write_note"]), project.out, workers=1, report=False
    )
    assert (project.directory / "notes.txt").read_text() == "fitted\n" * 4


def test_get_signature_tolerates_unresolved_annotations(project, run):
    project.write_code("""
        def split_typed(catalogue: Catalogue, rng: Rng, at: list[Length] = (), count: int = 1):
            return (catalogue.points[:, 0] > at[0]).astype(int)

        def compute_log_density(x: TensorVariable, *, tilt: Prior = "normal(0, 1)"):
            return tilt * x
    """)
    study = project.write_study("at = [4]", methods=["toy.py:split_typed"])
    assert (run(study).dataset["status"] == "ok").all()
    with pytest.raises(popstudy.InputError, match="count"):
        run(project.write_study('at = [4]\ncount = "many"', methods=["toy.py:split_typed"]))
    compute_log_density = runpy.run_path(project.directory / "toy.py")["compute_log_density"]
    assert UserDensity(function=compute_log_density).defaults == {"tilt": "normal(0, 1)"}
