"""The PyMC model, compiled once for each number of axes. The data enter through `LogWeight`."""

from functools import cache
from typing import Any

import numba
import numpy as np

from popstudy.inference.binned_gp import prior, whitening
from popstudy.inference.grid import Grid
from popstudy.inference.sampling.backend import export_c_function, pm, pt
from popstudy.inference.sampling.compilation import CompiledModel, compile_model
from popstudy.inference.sampling.convergence import Trace
from popstudy.inference.sampling.gradient_op import GradientOp
from popstudy.popsim.arrays import Floats

# PyTensor calls the kernel by name, as a C function. Linking it in would recompile it in every
# process, and would leave stale copies in PyTensor's cache.
_ARRAY, _SIZE = numba.types.CPointer(numba.float64), numba.intp
_SIGNATURE = numba.void(_ARRAY, _SIZE, numba.float64, _ARRAY, _ARRAY, _SIZE, _ARRAY)
_KERNEL = numba.cfunc(_SIGNATURE, cache=True)(whitening.write_log_weight)
_call_kernel = export_c_function("popstudy_log_weight", _KERNEL, _SIGNATURE)


@numba.njit
def _compute_log_weight(white: Floats, sigma: Floats, log_lengths: Floats, data: Floats) -> Floats:
    white, log_lengths = np.ascontiguousarray(white), np.ascontiguousarray(log_lengths)
    out = np.empty(2 + len(white) + len(log_lengths))
    _call_kernel(
        white.ctypes,
        len(white),
        sigma.item(),
        log_lengths.ctypes,
        data.ctypes,
        len(data),
        out.ctypes,
    )
    return out


class LogWeight(GradientOp):
    """`whitening.compute_log_weight` of (white, sigma, log_lengths, packed data)."""

    kernel, parameter_count = staticmethod(_compute_log_weight), 3


@cache
def _compile_binned_model(length_indices: tuple[int, ...]) -> CompiledModel:
    with pm.Model(check_bounds=False) as model:
        data, sigma = pm.Data("data", np.zeros(2)), pm.HalfNormal("sigma", prior.SIGMA_SCALE)
        log_median, log_sd = np.log(prior.LENGTH_MEDIAN), pm.Data("length_log_sd", 1.0)
        log_length = pm.Normal("log_length", log_median, log_sd, shape=max(length_indices) + 1)
        white = pm.Normal("white", shape=pm.Data("white_size", 2).astype("int64"))
        log_lengths = pt.stack([log_length[index] for index in length_indices])
        pm.Potential("log_weight", LogWeight().evaluate(white, sigma, log_lengths, data))
    # The lengths are not jittered: a chain can stick at an extreme one through a short warm-up.
    return compile_model(model, record=["sigma"], jitter=["sigma", "white"])


def sample_posterior(data: whitening.KernelData, grid: Grid, **settings: Any) -> Trace:
    """Sample `sigma`, `log_density` by cell, and `lengths` by axis in the prior's units."""
    length_indices = prior.get_length_indices(grid)
    compiled = _compile_binned_model(tuple(length_indices.tolist())).with_data(
        data=data.pack(),
        white_size=len(data.exposure) + len(data.site_cells),
        length_log_sd=prior.get_length_log_sd(grid),
    )
    trace = compiled.sample(**settings)
    white, sigma = np.ascontiguousarray(trace.posterior["white"]), trace.posterior["sigma"]
    log_lengths = np.ascontiguousarray(trace.posterior["log_length"][..., length_indices])
    log_density = np.empty((*sigma.shape, len(data.exposure)))
    for i in np.ndindex(sigma.shape):
        log_density[i] = whitening.compute_log_density(
            white[i], sigma.item(i), log_lengths[i], data
        )
    posterior = {"log_density": log_density, "sigma": sigma, "lengths": np.exp(log_lengths)}
    return Trace(posterior=posterior, divergences=trace.divergences)
