"""The contract of every method, tested on catalogues that Hypothesis generates."""

import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from random import Random
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from popstudy.clustering.result import UNASSIGNED, Clustering, Result
from popstudy.inference.estimates import Estimates, InvalidResultError
from popstudy.popsim.arrays import Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.validation.properties import strategies
from popstudy.validation.properties.strategies import transform_units
from popstudy.validation.validity import find_violations, to_result

Method = Callable[[Catalogue, np.random.Generator], Any]

# Each returns the transformed catalogue and its objects' original indices. Powers of two are exact.
INVARIANCES: dict[str, Callable[[Catalogue, Ints], tuple[Catalogue, Ints]]] = {
    "row_order": lambda c, rows: (c.take(rows[::-1]), rows[::-1]),
    "shift": lambda c, rows: (transform_units(c, shift=64 * c.points.std(axis=0)), rows),
    "scale": lambda c, rows: (transform_units(c, scale=1024.0), rows),
    "units": lambda c, rows: (
        transform_units(c, scale=np.resize([1024, 1 / 64, 8], c.points.shape[1])),
        rows,
    ),
    "truth": lambda c, rows: (replace(c, truth=None), rows),
}
MAX_SHRINKS_PER_EXAMPLE = 8


class ContractError(AssertionError):
    """A method has violated the contract that `check_method` tests.

    Attributes
    ----------
    catalogue : Catalogue
        The simplest catalogue found that reproduces it.
    seed : int
        The seed of the generator that the method was given.
    """

    def __init__(self, problem: str, catalogue: Catalogue, seed: int) -> None:
        points = np.array2string(
            catalogue.points, separator=", ", threshold=90, formatter={"float": "{:.6g}".format}
        )
        super().__init__(
            f"{problem}\n\nThe simplest example found, with numpy.random.default_rng({seed}):\n"
            f"{catalogue}\n{points}"
        )
        self.catalogue, self.seed = catalogue, seed


def check_contract(
    method: Method,
    *,
    catalogues: st.SearchStrategy[Catalogue] | None = None,
    invariances: Collection[str] = (),
    examples: int = 50,
    seed: int = 0,
) -> None:
    """Raise `ContractError` on a violation. The method may reject an input with `InputError`."""
    __tracebackhide__ = True
    claims = [invariances] if isinstance(invariances, str) else list(invariances)
    for claim in claims:
        if claim not in INVARIANCES:
            raise make_unknown_name_error("invariance", claim, INVARIANCES)
    violations: dict[tuple[int, bytes], str | None] = {}
    rejections: list[InputError] = []

    def get_key(catalogue: Catalogue, seed: int) -> tuple[int, bytes]:
        errors = b"" if catalogue.errors is None else catalogue.errors.tobytes()
        return seed, catalogue.points.tobytes() + errors

    # Cached, because Hypothesis replays examples and a faulty method may not be deterministic.
    def is_violation(case: tuple[Catalogue, int]) -> bool:
        if (key := get_key(*case)) not in violations:
            violations[key] = None
            if len(violations) <= examples * (1 + MAX_SHRINKS_PER_EXAMPLE):
                try:
                    violations[key] = next(_find_contract_violations(method, *case, claims), None)
                except _RejectedInputError as rejection:
                    rejections.append(rejection.args[0])
        return violations[key] is not None

    catalogues = strategies.catalogues() if catalogues is None else catalogues
    cases = st.tuples(catalogues, st.integers(0, 99))
    settings = hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    try:
        with warnings.catch_warnings():
            # Importing PyTensor raises that limit, and a method may do so on its first call.
            warnings.filterwarnings("ignore", "The recursion limit will not be reset")
            case = hypothesis.find(cases, is_violation, settings=settings, random=Random(seed))
    except NoSuchExample:
        if len(rejections) < len(violations):
            return
        raise InputError(
            f"The method rejected every catalogue, so nothing was tested: {rejections[0]} "
            "Pass `catalogues` that it accepts."
        ) from None
    raise ContractError(str(violations[get_key(*case)]), *case)


class _RejectedInputError(Exception):
    """The method rejected a catalogue, which the contract allows."""


def _find_contract_violations(
    method: Method, catalogue: Catalogue, seed: int, claims: list[str]
) -> Iterator[str]:
    def fit(copy: Catalogue) -> Result:
        rng = np.random.default_rng(seed)
        return to_result(method(copy, rng), copy, rng)

    stage, copy = "", deepcopy(catalogue)
    try:
        try:
            first = deepcopy(fit(copy))  # a copy, in case the method reuses its arrays
        except InvalidResultError as violation:
            yield f"The result is not valid: {violation}"
            return
        except InputError as rejection:
            raise _RejectedInputError(rejection) from None
        for name in _find_differences(catalogue, copy, "catalogue"):
            yield f"The method changed its input: {name}."
        if isinstance(first, Clustering):
            yield from (
                f"The result is not valid: {violation}." for violation in find_violations(first)
            )
        for name in _find_differences(
            first, fit(deepcopy(catalogue)), type(first).__name__.lower()
        ):
            yield f"The same seed gave a different {name}. Take all randomness from `rng`."
        for claim in claims:
            stage = f" on testing {claim!r}"
            changed, rows = INVARIANCES[claim](deepcopy(catalogue), np.arange(len(catalogue)))
            if change := _describe_change(first, fit(changed), rows):
                yield f"The method is not invariant to {claim!r}: {change}."
    except _RejectedInputError:
        raise
    except Exception as error:
        yield f"The method raised{stage}:\n{''.join(traceback.format_exception(error))}"


def _find_differences(first: Any, second: Any, name: str) -> Iterator[str]:
    """Yield the dotted names of the arrays and scalars that differ."""
    if is_dataclass(first) and type(first) is type(second):
        for field in fields(first):
            values = getattr(first, field.name), getattr(second, field.name)
            yield from _find_differences(*values, f"{name}.{field.name}")
    elif isinstance(first, Mapping) and isinstance(second, Mapping):
        for key in {**first, **second}:
            yield from _find_differences(first.get(key), second.get(key), f"{name}[{key!r}]")
    elif isinstance(first, np.ndarray | np.generic | int | float | str | None):
        numeric = all(np.asarray(value).dtype.kind == "f" for value in (first, second))
        if not np.array_equal(first, second, equal_nan=numeric):  # type: ignore[arg-type]
            yield name


def _describe_change(first: Result, second: Result, rows: Ints) -> str | None:
    """Describe how the fit of a transformed catalogue, with the objects `rows`, differs."""
    if isinstance(first, Clustering) and isinstance(second, Clustering):
        same = _is_same_partition(first.labels[rows], second.labels)
        return None if same else "objects are grouped differently"
    if not (isinstance(first, Estimates) and isinstance(second, Estimates)):
        return "it returns another kind of result"
    before, after = (
        {name: result.value(name) for name in result.names} | dict(result.p_values)
        for result in (first, second)
    )
    for name, value in before.items():
        if not np.allclose(value, after.get(name, np.nan), rtol=1e-6, atol=1e-12):
            return f"{name} changes"
    return None


def _is_same_partition(first: Ints, second: Ints) -> bool:
    """Return whether two label arrays are equal up to renumbering."""
    pairs = len(set(zip(first, second, strict=True)))
    unassigned = np.array_equal(first == UNASSIGNED, second == UNASSIGNED)
    return unassigned and pairs == len(set(first)) == len(set(second))
