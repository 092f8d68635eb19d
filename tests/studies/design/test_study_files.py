import pytest

import popstudy
from popstudy.studies.design.plan import make_plan
from popstudy.studies.design.prior import StudyPrior
from popstudy.studies.design.spec import list_campaigns, load_study

VALID_STUDY = """
replicates = 5
[catalogue]
source = "gaussians"
[sweep]
size = [10, 20]
[[method]]
name = "kmeans"
"""


def parse_plan(text, directory):
    (directory / "study.toml").write_text(text, encoding="utf-8")
    return make_plan(load_study(directory / "study.toml"))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("replicates", "replicats", ["replicats", "Did you mean 'replicates'", "seed"]),
        ("= 5", "= 0", ["replicates", "greater than or equal to 1"]),
        ("= 5", "= 5\nlevel = 90", ["level", "less than 1"]),
        ("= 5", "= 5 5", ["TOML", "line 2"]),
        ('"kmeans"', '"k-means"', ["k-means", "Did you mean 'kmeans'", "gmm-bic"]),
        ('"kmeans"', '"kmeans"\ncluster = 2', ["'cluster'", "clusters"]),
        ('"kmeans"', '"kmeans"\nclusters = 0', ["clusters = 0", "greater than or equal to 1"]),
        ('"kmeans"', '"kmeans"\nclusters = true', ["clusters = True", "number"]),
        ('"kmeans"', '"kmeans"\n[[method]]\nname = "kmeans"', ["Two methods", "label"]),
        ('"kmeans"', '"mine.py:cluster"', ["mine.py does not exist"]),
        ('"kmeans"', '"no_such_package:cluster"', ["Cannot import", "no_such_package"]),
        ("[[method]]", "[method]", ["double brackets"]),
        ('"gaussians"', '"gaussian"', ["Did you mean 'gaussians'"]),
        ('source = "gaussians"', "", ["source", "required"]),
        ("size =", "sise =", ["'sise'", "Did you mean 'size'"]),
        ("[10, 20]", "[10, -1]", ["size = -1"]),
        ("[10, 20]", "10", ["size must be a non-empty list"]),
        ("[10, 20]", "[10, 10]", ["size = [10, 10]"]),
        ("size = [10, 20]", "drop = [10]", ["drop = 10", "drop < 1"]),
        ("size =", '"kmean.clusters" =', ["'kmean' is neither"]),
        ("= 5", "= 50_000_000", ["100,000,000 trials", "limits"]),
        ("[sweep]", '[[check]]\nmeasure = "recovery"\nmethod = "km"\nmin = 0.5\n[sweep]', ["'km'"]),
        ("[sweep]", '[adaptive]\nmeasure = "covrage"\nmcse = 0.1\n[sweep]', ["coverage"]),
    ],
)
def test_make_plan_names_each_invalid_setting(old, new, expected, tmp_path):
    with pytest.raises(popstudy.InputError) as error:
        parse_plan(VALID_STUDY.replace(old, new), tmp_path)
    for text in expected:
        assert text in str(error.value)


def test_make_plan_rejects_a_huge_grid_before_expanding_it():
    sweep = {name: list(range(1, 1001)) for name in ("size", "separation", "dimensions")}
    study = {"catalogue": {"source": "gaussians"}, "sweep": sweep, "method": [{"name": "kmeans"}]}
    with pytest.raises(popstudy.InputError, match="1,000,000,000 combinations"):
        make_plan(load_study(study))


@pytest.mark.parametrize("key", ['"kmeans.clusters"', "kmeans.clusters"])
def test_make_plan_sweeps_method_options_as_labels(key, tmp_path):
    plan = parse_plan(VALID_STUDY.replace("size = [10, 20]", f"{key} = [2, 3]"), tmp_path)
    assert plan.labels == ["kmeans[clusters=2]", "kmeans[clusters=3]"]
    assert plan.factors == {}


def test_load_study_accepts_bom_and_crlf(tmp_path):
    assert parse_plan("\ufeff" + VALID_STUDY.replace("\n", "\r\n"), tmp_path).factors == {
        "size": [10, 20]
    }


def test_make_plan_keeps_the_seed_for_an_explicit_default(tmp_path):
    explicit = VALID_STUDY.replace('"gaussians"', '"gaussians"\ndimensions = 2')
    changed = VALID_STUDY.replace('"gaussians"', '"gaussians"\ndimensions = 3')
    keys = [
        parse_plan(text, tmp_path).configurations[0].seed_key
        for text in (VALID_STUDY, explicit, changed)
    ]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("name", list_campaigns())
def test_list_campaigns_are_valid_and_described(name):
    study = load_study(name)
    assert make_plan(study).methods if study.method else StudyPrior.parse(study.prior).entries
    assert list_campaigns()[name].read_text().startswith("# ")
