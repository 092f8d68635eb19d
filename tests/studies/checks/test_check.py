from xml.etree import ElementTree

import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.studies.checks.evaluation import evaluate_checks
from popstudy.studies.commands.check import assert_checks, check

METHODS = """
[[method]]
name = "toy.py:split"
label = "cut"
[[method]]
name = "toy.py:split"
label = "<blind>"
at = 99
[sweep]
size = [20, 40]
"""


def make_check(method, **overrides):
    return {"measure": "recovery", "method": method, "min": 0.9, "tolerance": 0.2} | overrides


@pytest.fixture
def results(project, run):
    return run(project.write_study(METHODS, methods=(), header="replicates = 12"))


def test_check_gives_exit_codes_and_junit(results, tmp_path):
    entries = [make_check("cut"), make_check("cut", tolerance=0.01), make_check("<blind>")]
    assert [check(results, entries[:n]).exit_code for n in (1, 2, 3)] == [0, 3, 1]
    check(results, entries, junit=tmp_path / "ci" / "junit.xml")
    cases = ElementTree.parse(tmp_path / "ci" / "junit.xml").findall("testsuite/testcase")
    tags = [[child.tag for child in case] for case in cases]
    assert tags == [[], [], ["skipped"], ["skipped"], ["failure"], ["failure"]]
    assert cases[-1].get("name").endswith("<blind>, size=40")
    with pytest.raises(InputError, match="Cannot write"):
        check(results, entries, junit=tmp_path / "ci")


def test_check_reads_edited_checks_and_advises_enough_replicates(project, run, results):
    entry = '[[check]]\nmeasure = "recovery"\nmethod = "cut"\nmin = 0.9\nat = {size = 40}\n'
    study = project.write_study(METHODS + entry, methods=())
    verdict = check(project.out)
    assert [(o.subject, o.status) for o in verdict.outcomes] == [("cut, size=40", "inconclusive")]
    with pytest.raises(AssertionError, match=f"--replicates {verdict.replicates_needed} "):
        assert_checks(project.out)
    assert_checks(run(study, replicates=verdict.replicates_needed))


def test_evaluate_checks_is_inconclusive_for_a_cell_without_trials(results):
    dataset = results.dataset.copy(deep=True)
    dataset["status"].loc[{"size": 40}] = "not run"
    verdict = evaluate_checks(dataset, [make_check("cut")])
    assert [outcome.status for outcome in verdict.outcomes] == ["passed", "inconclusive"]


def test_check_bounds_a_paired_difference(results):
    verdict = check(results, [{"measure": "recovery_minus_<blind>", "min": 0.5}])
    assert verdict
    assert [outcome.value for outcome in verdict.outcomes] == [1, 1]


def test_check_rejects_checks_that_cannot_be_evaluated(results):
    for entries, message in [
        ([], "no checks"),
        ([make_check("cat")], "Did you mean 'cut'"),
        ([make_check("cut", at={"size": 30})], "Allowed: 20, 40"),
        ([make_check("cut", measure="bias", target="middle")], "target.*'middle'"),
        ([make_check("cut", measure="coverage")], "cut.*coverage"),
        ([make_check("cut", measure="stability_ari")], "stability_ari"),
    ]:
        with pytest.raises(InputError, match=message):
            check(results, entries)
