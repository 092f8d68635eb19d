import pytest

import popstudy
from popstudy.studies.papers import command


@pytest.fixture
def paper(client, monkeypatch, tmp_path):
    def write_report(out, *, full, client):
        (out / "report.html").write_text(f"full={full}")

    monkeypatch.setattr(command, "PAPERS", dict.fromkeys(["first", "second"], write_report))
    return lambda name, **options: command.paper(name, tmp_path, client=client, **options)


def test_paper_does_not_overwrite_user_report(paper, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(popstudy.InputError, match="--out"):
        paper("first")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_paper_reuses_directory_only_for_same_paper(paper):
    paper("first")
    assert paper("first", full=True).read_text() == "full=True"
    with pytest.raises(popstudy.InputError, match="paper-trials"):
        paper("second")
