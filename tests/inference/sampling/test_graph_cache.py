"""The rewritten graphs that are cached on disk between processes."""

import subprocess
import sys

import numpy as np
import pytest

from popstudy.inference.sampling import graph_cache
from popstudy.inference.sampling.backend import pm, pt, pytensor

ANOTHER_PROCESS = """
import pathlib, sys
import numpy as np
from popstudy.inference.sampling import graph_cache
from popstudy.inference.sampling.backend import pm, pt

graph_cache.GRAPH_DIRECTORY, pm.pytensorf.compile = pathlib.Path(sys.argv[1]), None
x = pt.dvector()
print(graph_cache.compile_graph([x], [pt.exp(2.0 * x).sum()], check_bounds=False)(np.ones(3))[0])
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(graph_cache, "GRAPH_DIRECTORY", tmp_path)
    with pytensor.config.change_flags(cxx=""):
        yield tmp_path


def evaluate_at_ones(expression, *, check_bounds=False):
    x = pt.dvector()
    return graph_cache.compile_graph([x], [expression(x)], check_bounds=check_bounds)(np.ones(3))[0]


def test_compile_graph_is_reused_by_another_process(cache_directory):
    evaluate_at_ones(lambda x: pt.exp(2.0 * x).sum())
    printed = subprocess.check_output([sys.executable, "-c", ANOTHER_PROCESS, cache_directory])
    assert float(printed) == pytest.approx(3 * np.e**2)


def test_compile_graph_distinguishes_constants_and_checks(cache_directory):
    def build_checked(x):
        return pm.distributions.dist_math.check_parameters(x.sum(), x[0] < 0)

    for _ in range(2):
        assert evaluate_at_ones(lambda x: (x * np.array([1.0, 2.0, 3.0])).sum()) == 6
        assert evaluate_at_ones(lambda x: (x * np.array([1.0, 2.0, 4.0])).sum()) == 7
        assert evaluate_at_ones(build_checked) == 3
        assert evaluate_at_ones(build_checked, check_bounds=True) == -np.inf
    assert len(list(cache_directory.iterdir())) == 4


class Double(pytensor.graph.Op):
    __props__ = ()
    itypes = otypes = (pt.dvector,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = 2 * inputs[0]


@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_compile_graph_does_not_cache_user_op(cache_directory):
    assert evaluate_at_ones(lambda x: Double()(x).sum()) == 6
    assert not list(cache_directory.iterdir())
