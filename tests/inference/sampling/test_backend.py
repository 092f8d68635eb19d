"""The private APIs that `backend.py` uses. A failure here means that a library has changed them."""

import ctypes
import inspect
from importlib.metadata import version

import numba
import numpy as np
import pytest
from llvmlite.binding import address_of_symbol
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

from popstudy.inference.sampling import backend
from popstudy.inference.sampling.backend import nutpie, pm, pt, pytensor
from popstudy.inference.sampling.gradient_op import GradientOp


@pytest.fixture(autouse=True)
def no_c_compiler():
    with pytensor.config.change_flags(cxx=""):
        yield


def describe_change(package, api):
    return f"{package} {version(package)} has changed {api}. Update inference/sampling/backend.py."


def sample_standard_normal(draws):
    return backend.run_nuts(
        lambda x: (-(x @ x) / 2, -x),
        lambda seed: np.ones(3),
        chains=2,
        draws=draws,
        tune=50,
        seed=0,
    )


def test_get_numba_function_returns_dispatcher():
    x = pt.dvector()
    function = pytensor.function([x], [x.sum()], mode="NUMBA")
    assert hasattr(function.vm, "jit_fn"), describe_change("pytensor", "Function.vm.jit_fn")
    assert hasattr(function.maker, "fgraph"), describe_change("pytensor", "Function.maker.fgraph")
    assert backend.get_numba_function(function)(np.ones(3))[0] == 3
    assert backend.get_sorted_nodes(function)[-1].outputs[0].ndim == 0


def test_build_initial_point_is_unconstrained():
    api = "make_initial_point_expression"
    assert hasattr(pm.initial_point, api), describe_change("pymc", api)
    with pm.Model() as model:
        pm.HalfNormal("sigma", initval=2.0)
    assert backend.build_initial_point(model)[0].eval(mode="FAST_COMPILE") == pytest.approx(
        np.log(2)
    )


def test_export_c_function_is_callable_by_symbol():
    signature = numba.float64(numba.float64)
    function = numba.cfunc(signature)(lambda x: 2 * x)
    handle = backend.export_c_function("popstudy_test_double", function, signature)
    address = address_of_symbol(handle.symbol)
    # Check before calling, because LLVM aborts the process on an unresolved symbol.
    assert address == function.address, describe_change("llvmlite", "binding.add_symbol")
    assert numba.njit(lambda x: handle(x))(3.0) == 6


def test_run_nuts_returns_draws_after_tuning():
    parameters = inspect.signature(nutpie.compiled_pyfunc.from_pyfunc).parameters
    assert "make_initial_point_fn" in parameters, describe_change("nutpie", "from_pyfunc")
    try:
        positions, divergences = sample_standard_normal(200)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        pytest.fail(f"{describe_change('nutpie', 'from_pyfunc or get_arrow_trace')} {error!r}")
    assert (positions.shape, divergences) == ((2, 200, 3), 0)
    assert positions.std() == pytest.approx(1, abs=0.2)


def test_run_nuts_releases_every_thread_state(monkeypatch):
    calls, names = [], ["PyGILState_Ensure", "PyGILState_Release"]

    def record_calls(name):
        function = getattr(ctypes.pythonapi, name)
        return lambda *arguments: (calls.append(name), function(*arguments))

    for name in names:
        monkeypatch.setattr(ctypes.pythonapi, name, record_calls(name))
    sample_standard_normal(20)
    assert calls and calls == names * (len(calls) // 2)


@numba.njit
def concatenate_inputs(x, scale, y, data):
    return np.concatenate((np.array([scale.item(), 1.0]), x, y))


class EchoOp(GradientOp):
    """A stub whose gradient entries identify the input that they belong to."""

    kernel, parameter_count = staticmethod(concatenate_inputs), 3


def test_register_numba_kernel_dispatches_on_subclasses():
    kernel, cache_key = numba_funcify_and_cache_key(EchoOp())
    message = describe_change("pytensor", "register_funcify_default_op_cache_key")
    assert kernel is concatenate_inputs and cache_key is not None, message


def test_gradient_op_splits_gradient_among_parameters():
    inputs = [pt.dvector(), pt.dscalar(), pt.dvector()]
    gradients = pytensor.grad(3 * EchoOp().evaluate(*inputs, np.zeros(1)), inputs)
    values = pytensor.function(inputs, gradients, mode="FAST_COMPILE")([4, 5], 2, [6, 7, 8])
    assert [value.tolist() for value in values] == [[12, 15], 3, [18, 21, 24]]
