"""Run the manual's code blocks and the docstring examples as written.

A block whose first line names a file is saved. Other `python` and `sh` blocks are executed.
"""

import doctest
import importlib
import inspect
import os
import re
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

import popstudy
from popstudy.cli import app

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [page for part in ("tutorials", "guides", "methods") for page in DOCS.glob(f"{part}/*.md")]
BLOCK = re.compile(r"^```(\w+)\n(?:# ([\w.-]+\.(?:py|toml|csv))\n)?(.*?)^```", re.M | re.S)
INTERPRETERS = {"python": [sys.executable, "-c"], "sh": ["bash", "-ec"]}
PACKAGE = Path(popstudy.__file__).parent
MODULES_WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in PACKAGE.rglob("*.py", recurse_symlinks=True)
    if ">>> " in path.read_text()
)


def find_runnable_blocks(page):
    blocks = BLOCK.findall(page.read_text())
    return [block for block in blocks if block[1] or block[0] in INTERPRETERS]


@pytest.mark.parametrize(
    "page",
    sorted(filter(find_runnable_blocks, PAGES)),
    ids=lambda page: f"{page.parent.name}/{page.stem}",
)
def test_page_runs_as_written(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for (language, file), blocks in groupby(find_runnable_blocks(page), key=lambda b: b[:2]):
        code = "".join(block[2] for block in blocks)
        if file:
            (tmp_path / file).write_text(code)
            continue
        command = [*INTERPRETERS[language], code]
        process = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, f"{code}\n{process.stdout}\n{process.stderr}"
        assert "Warning" not in process.stderr


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples_give_their_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(
        importlib.import_module(name),
        globs={"popstudy": popstudy, "np": np},
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
    )
    assert results.failed == 0
    assert results.attempted > results.skipped


def test_reference_lists_every_public_name_and_command():
    python = (DOCS / "reference/python.md").read_text()
    assert [name for name in dir(popstudy) if not re.search(rf"`{name}\b", python)] == []
    commands = (DOCS / "reference/commands.md").read_text()
    names = [command.name for command in app.registered_commands]
    assert [name for name in names if f"popstudy {name}" not in commands] == []
    assert [name for name in names if not callable(getattr(popstudy, name))] == []


def test_public_functions_document_every_parameter():
    missing = []
    for name in dir(popstudy):
        if inspect.isfunction(function := getattr(popstudy, name)):
            entries = re.findall(r"^\**(\w[\w, ]*?)(?: :.*)?$", inspect.getdoc(function), re.M)
            documented = set(", ".join(entries).split(", "))
            parameters = inspect.signature(function).parameters
            missing += [f"{name}({key})" for key in parameters if key not in documented]
    assert missing == []
