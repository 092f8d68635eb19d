"""The contract test, for any method that a study can name."""

from collections.abc import Collection, Mapping
from typing import Any

from hypothesis.strategies import SearchStrategy

from popstudy.popsim.catalogue import Catalogue
from popstudy.studies.plugins.plugin import load_method
from popstudy.validation.properties.contract import check_contract


def check_method(
    method: Any,
    options: Mapping[str, Any] | None = None,
    *,
    catalogues: SearchStrategy[Catalogue] | None = None,
    invariances: Collection[str] = (),
    examples: int = 50,
    seed: int = 0,
) -> None:
    """Test a method's basic properties on generated catalogues.

    The same seed must give the same result, the result must be well formed, and the input must be
    unmodified.

    Parameters
    ----------
    method : function, clusterer or str
        A function, a scikit-learn clusterer, a built-in name or `file.py:function`.
    options : dict, optional
        The method's options.
    catalogues : Hypothesis strategy, optional
        The catalogue generator, such as `popstudy.strategies.mixtures()`.
    invariances : collection of str
        The transformations that must not change the result: any of "row_order", "shift",
        "scale", "units" and "truth".
    examples : int, default 50
        The number of catalogues.
    seed : int, default 0
        The seed of the catalogues.

    Raises
    ------
    ContractError
        With the minimal catalogue that violates a property.

    Examples
    --------
    >>> popstudy.check_method("kmeans", {"clusters": 2}, invariances=["shift"])
    """
    __tracebackhide__ = True
    # Bypass `Method.__call__`, whose defensive copy would hide a modification of the input.
    function = load_method(method, options).function
    check_contract(
        function, catalogues=catalogues, invariances=invariances, examples=examples, seed=seed
    )
