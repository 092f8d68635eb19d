"""Compare a trial's estimates, of parameters or of class fractions, with their true values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from popstudy.inference.estimates import Estimates, InvalidResultError, list_element_names
from popstudy.popsim.arrays import Floats
from popstudy.popsim.truth import Truth

MAX_PARAMETERS = 2000  # scalar estimates in one trial
MAX_UNESTIMATED_ELEMENTS = 100  # a larger true array is stored only if a method estimates it


def record_truth(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the record of the true parameters, with numeric and text values separate."""
    choices = {name: value for name, value in parameters.items() if isinstance(value, str)}
    small = {name: v for name, v in parameters.items() if np.size(v) <= MAX_UNESTIMATED_ELEMENTS}
    record = {"true_parameter": _flatten_parameters(small), "true_choice": choices}
    return {variable: values for variable, values in record.items() if values}


def record_estimates(
    estimates: Estimates, truth: Truth | None, level: float, jitter: float
) -> dict[str, Any]:
    """Return the record of every estimated parameter and every test."""
    parameters = {} if truth is None else truth.parameters
    shapes = {name: estimates.value(name).shape for name in estimates.names}
    _validate_shapes(shapes, truth or Truth())
    true_values = record_truth(parameters).get("true_parameter", {})
    true_values |= _flatten_parameters(
        {n: parameters[n] for n in shapes.keys() & parameters.keys()}
    )
    record: dict[str, dict[str, float]] = {
        "true_parameter": true_values,
        "test_p_value": dict(estimates.p_values),
    }
    for name, shape in shapes.items():
        elements = list_element_names(name, shape)
        true_array = np.reshape([true_values.get(element, np.nan) for element in elements], shape)
        for part, values in compare_with_truth(estimates, name, true_array, level, jitter).items():
            by_element = zip(elements, np.ravel(values).tolist(), strict=True)
            record.setdefault(f"parameter_{part}", {}).update(by_element)
    return {variable: values for variable, values in record.items() if values}


def compare_with_truth(
    estimates: Estimates, name: str, truth: Floats, level: float, jitter: float
) -> dict[str, Floats]:
    """Return a parameter's `estimate` and, where available, `se`, `low`, `high` and `quantile`.

    `quantile` is the probability integral transform of the truth under the reported distribution.
    For draws it is the rank, randomised over its step and any ties by the uniform variate `jitter`,
    so that it is exactly uniform for a calibrated posterior with any number of draws.
    """
    parts = {"estimate": estimates.value(name)}
    if (error := estimates.error(name)) is not None:
        parts["se"] = error
    if (interval := estimates.interval(name, level)) is not None:
        parts["low"], parts["high"] = interval
    if (draws := estimates.draws.get(name)) is not None:
        rank = (draws < truth).sum(axis=0) + jitter * ((draws == truth).sum(axis=0) + 1)
        parts["quantile"] = np.where(np.isnan(truth), np.nan, rank / (len(draws) + 1))
    elif error is not None and name not in estimates.intervals:
        with np.errstate(all="ignore"):  # a zero error gives a quantile of 0 or 1
            parts["quantile"] = special.ndtr((truth - parts["estimate"]) / error)
    return parts


def _flatten_parameters(parameters: Mapping[str, Any]) -> dict[str, float]:
    elements: dict[str, float] = {}
    for name, value in parameters.items():
        if not isinstance(value, str):
            names = list_element_names(name, np.shape(value))
            elements.update(zip(names, np.ravel(value).astype(float).tolist(), strict=True))
    return elements


def _validate_shapes(shapes: Mapping[str, tuple[int, ...]], truth: Truth) -> None:
    for name, shape in shapes.items():
        if name in truth.classes:
            raise InvalidResultError(
                f"{name!r} is a class. Return its fraction in a Clustering, or declare it as a "
                "true parameter under another name."
            )
        if name in truth.parameters and np.shape(truth.parameters[name]) != shape:
            raise InvalidResultError(
                f"The estimate of {name} has shape {shape}, but its true value has shape "
                f"{np.shape(truth.parameters[name])}. Draws must run along the first axis, with "
                "all chains concatenated, as in draws.reshape(-1) for a scalar."
            )
    if (count := sum(int(np.prod(shape)) for shape in shapes.values())) > MAX_PARAMETERS:
        raise InvalidResultError(
            f"Expected at most {MAX_PARAMETERS:,} estimated values, but got {count:,}. "
            "Return only the parameters to be scored."
        )
