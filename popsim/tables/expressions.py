"""The expression language of `columns`, `errors` and `where`. It is never executed as Python.

Conditions use three-valued logic: 1, 0, or NaN where a missing value leaves them undefined.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.popsim.tables.columns import MISSING_MARKERS, find_column, normalise_name, to_text
from popstudy.popsim.tables.files import check_limit
from popstudy.popsim.tables.numbers import (
    UNSIGNED_NUMBER,
    parse_measurements,
    parse_numeric_column,
    to_floats,
)
from popstudy.popsim.text import format_list

_FUNCTIONS: dict[str, np.ufunc] = {
    **{"log10": np.log10, "ln": np.log, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs},
    **{"sin": np.sin, "cos": np.cos, "min": np.minimum, "max": np.maximum},
}
_ARITHMETIC: dict[type, np.ufunc] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.USub: np.negative, ast.UAdd: np.positive},
}
_COMPARISONS: dict[type, np.ufunc] = {
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal},
}
_ALIASES = {"^": "**", "=": "==", "&": "and", "&&": "and", "|": "or", "||": "or", "~": "not"}
_KEYWORD = r"(?:and|or|not|in)\b"
_TOKEN = re.compile(
    rf"""(?P<text>'[^']*'|"[^"]*") | `(?P<quoted>[^`]+)` | (?P<number>{UNSIGNED_NUMBER})
    | (?P<operator>{_KEYWORD}|\*\*|[<>=!]=|&&|\|\||[-+*/^<>=&|~(),\[\]])
    | (?P<name>[^\W\d][\w.]*(?:\ +(?!{_KEYWORD})\w+)*) | (?P<invalid>\S)""",
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Expression:
    """Arithmetic or a condition over a table's columns. Create one with `parse_expression`."""

    source: str
    tree: ast.expr
    columns: tuple[str, ...]  # the columns that it reads, in order of appearance

    @property
    def is_column(self) -> bool:
        """Whether the expression is a bare column name."""
        return isinstance(self.tree, ast.Name)

    @property
    def is_condition(self) -> bool:
        """Whether the expression is Boolean."""
        match self.tree:
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return True
            case ast.Call(func=ast.Name(id="contains" | "missing")):
                return True
        return False

    def evaluate(self, frame: pd.DataFrame) -> Floats:
        """Return one value per row. Conditions test a limit at its bound; arithmetic rejects it."""
        if not self.is_condition:
            for name in self.columns:
                _reject_limits(frame[name])
        try:
            with np.errstate(all="ignore"):
                return np.zeros(len(frame)) + _evaluate_node(self.tree, frame)
        except _UnsupportedNodeError, RecursionError:
            raise _make_syntax_error(self.source) from None

    def evaluate_shifted(self, frame: pd.DataFrame, name: str, step: Floats) -> Floats:
        """Evaluate with `step` added to the column `name`."""
        shifted = frame.copy(deep=False)
        shifted[name] = to_floats(frame[name]) + step
        return self.evaluate(shifted)

    def compute_derivative(self, frame: pd.DataFrame, name: str, scale: Floats) -> Floats:
        """Differentiate numerically by the column `name`, whose uncertainty is about `scale`."""
        if self.is_column:
            return np.ones(len(frame))
        # The step exceeds rounding error, but cannot move a logarithm's argument across zero.
        magnitude = np.abs(to_floats(frame[name]))
        step = 1e-4 * np.where(magnitude > 0, np.clip(scale, 1e-4 * magnitude, magnitude), scale)
        with np.errstate(all="ignore"):
            above, below = (self.evaluate_shifted(frame, name, shift) for shift in (step, -step))
            return (above - below) / (2 * step)

    def evaluate_labels(self, frame: pd.DataFrame) -> NDArray[Any]:
        """Return one label per row: a number, a column's text, or a condition or its negation."""
        if self.is_column:
            column = frame[self.columns[0]]
            is_numeric = column.dtype.kind in "biuf" and isinstance(column.dtype, np.dtype)
            return column.to_numpy() if is_numeric else to_text(column).to_numpy(dtype=object)
        values = self.evaluate(frame)
        if not self.is_condition:
            return values
        labels = [self.source, f"not ({self.source})"]
        return np.select([values == 1, values == 0], labels, "").astype(object)

    def split_conjunction(self) -> list[Expression]:
        """Return the operands of a top-level `and`, recursively, or else this expression."""
        if not (isinstance(self.tree, ast.BoolOp) and isinstance(self.tree.op, ast.And)):
            return [self]
        terms = []
        for tree in self.tree.values:
            names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            columns = tuple(name for name in self.columns if name in names)
            terms += Expression(source=self.source, tree=tree, columns=columns).split_conjunction()
        return terms


def parse_expression(source: str, names: list[str]) -> Expression:
    """Parse an expression over the columns `names`."""
    check_limit("characters in one expression", len(source))
    source = source.strip()
    is_name = normalise_name(source) in map(normalise_name, names)
    quoted = f"`{source}`" if is_name and not re.fullmatch(r"[0-9.]+", source) else source
    words: list[str] = []
    columns: list[str] = []
    leaves: dict[str, ast.expr] = {}
    for token, following in pairwise([*_TOKEN.finditer(quoted), None]):
        assert token is not None
        kind, word = token.lastgroup, token[token.lastgroup or 0]
        if kind == "invalid":
            raise _make_syntax_error(source)
        if kind == "operator":
            words.append(_ALIASES.get(word, word.lower()))
            continue
        # Python's parser sees only placeholders, since a column name may be a Python keyword.
        words.append(f"_{len(words)}")
        if kind == "name" and following and following[0] == "(":
            if word.lower() not in (functions := [*_FUNCTIONS, "contains", "missing"]):
                raise make_unknown_name_error("function", word, functions)
            leaves[words[-1]] = ast.Name(word.lower())
        elif kind in ("name", "quoted"):
            columns.append(find_column(names, word))
            leaves[words[-1]] = ast.Name(columns[-1])
        else:
            leaves[words[-1]] = ast.Constant(word[1:-1] if kind == "text" else float(word))
    try:
        tree = _LeafSubstituter(leaves).visit(ast.parse(" ".join(words), mode="eval").body)
    except SyntaxError, RecursionError, MemoryError:
        raise _make_syntax_error(source) from None
    return Expression(source=source, tree=tree, columns=tuple(dict.fromkeys(columns)))


def parse_coordinates(columns: list[str], frame: pd.DataFrame) -> dict[str, Expression]:
    """Parse the option `columns` into an expression for each coordinate name."""
    check_limit("coordinates", len(columns))
    coordinates = {}
    for name, source in map(split_assignment, columns):
        name = name or strip_backticks(source)
        if name in coordinates:
            raise InputError(f"`columns` contains {name!r} twice. Remove one.")
        coordinates[name] = parse_expression(source, list(frame.columns))
        if not coordinates[name].columns:
            raise InputError(f"{source!r} uses no column. Allowed: {format_list(frame.columns)}.")
    return coordinates


def split_assignment(source: str) -> tuple[str | None, str]:
    """Split ``name = expression``. The name is None if there is no assignment."""
    match = re.fullmatch(r"\s*`?([^=<>!'\"`]+?)`?\s*=(?!=)(.+)", source)
    return (match[1], match[2]) if match else (None, source)


def strip_backticks(source: str) -> str:
    """Return the default coordinate name of an expression."""
    return source.strip().replace("`", "")


def quote_name(name: str) -> str:
    """Return a column name as an expression, in backticks unless it is an identifier."""
    return name if name.isidentifier() else f"`{name}`"


@dataclass
class _LeafSubstituter(ast.NodeTransformer):
    leaves: Mapping[str, ast.expr]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.leaves[node.id]


class _UnsupportedNodeError(Exception):
    pass


def _make_syntax_error(source: str) -> InputError:
    return InputError(
        f"Invalid expression {source!r}. Use columns, numbers, + - * / ^, comparisons, and, or, "
        f"not, and {', '.join(_FUNCTIONS)}. Write 'text' in quotes and other names in `backticks`."
    )


def _reject_limits(column: pd.Series) -> None:
    if column.dtype.kind not in "biuf" and (mask := parse_measurements(column).limits != 0).any():
        raise InputError(
            f"Column {column.name!r} contains limits, such as {to_text(column)[mask].iloc[0]!r}, "
            f"but values are required. Exclude them with `where`: not contains({column.name}, '<')."
        )


def _evaluate_node(node: ast.expr, frame: pd.DataFrame) -> Any:
    match node:
        case ast.Constant(value=float(number)):
            return np.float64(number)
        case ast.Name(id=name):
            return parse_numeric_column(frame[name]).values
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            return _ARITHMETIC[type(op)](_evaluate_node(left, frame), _evaluate_node(right, frame))
        case ast.UnaryOp(ast.Not(), operand):
            value = _evaluate_node(operand, frame)
            return np.where(np.isnan(value), np.nan, value == 0)
        case ast.UnaryOp(op, operand):
            return _ARITHMETIC[type(op)](_evaluate_node(operand, frame))
        case ast.BoolOp(op, operands):
            return _combine(op, [_evaluate_node(operand, frame) for operand in operands])
        case ast.Compare(left, ops, rights):
            comparisons = zip(ops, pairwise([left, *rights]), strict=True)
            return _combine(ast.And(), [_compare(op, *pair, frame) for op, pair in comparisons])
        case ast.Call(ast.Name("missing"), [ast.Name(name)], []):
            return to_text(frame[name]).str.lower().isin(MISSING_MARKERS).to_numpy(dtype=float)
        case ast.Call(ast.Name("contains"), [ast.Name(name), ast.Constant(str(substring))], []):
            matches = to_text(frame[name]).str.lower().str.contains(substring.lower(), regex=False)
            return matches.to_numpy(dtype=float)
        case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS:
            if len(operands) == _FUNCTIONS[name].nin:
                return _FUNCTIONS[name](*(_evaluate_node(operand, frame) for operand in operands))
    raise _UnsupportedNodeError


def _compare(op: ast.cmpop, left: ast.expr, right: ast.expr, frame: pd.DataFrame) -> Any:
    match left, op, right:
        case _, ast.In() | ast.NotIn(), _:
            items = right.elts if isinstance(right, ast.Tuple | ast.List) else [right]
            result = _combine(ast.Or(), [_compare(ast.Eq(), left, item, frame) for item in items])
            return result if isinstance(op, ast.In) else 1 - result
        case ast.Constant(str()), ast.Eq() | ast.NotEq(), ast.Name():
            return _compare(op, right, left, frame)
        case ast.Name(name), ast.Eq() | ast.NotEq(), ast.Constant(str(text)):
            equal = (to_text(frame[name]).str.lower() == text.strip().lower()).to_numpy(dtype=float)
            return equal if isinstance(op, ast.Eq) else 1 - equal
    first, second = _evaluate_node(left, frame), _evaluate_node(right, frame)
    is_undefined = np.isnan(first) | np.isnan(second)
    return np.where(is_undefined, np.nan, _COMPARISONS[type(op)](first, second))


def _combine(op: ast.boolop, conditions: list[Any]) -> Any:
    """Apply Kleene's `or` or `and`: the maximum or minimum, with undefined ranked as 0.5."""
    is_or = isinstance(op, ast.Or)
    ranks: list[Any] = [np.where(np.isnan(values), 0.5, values != 0) for values in conditions]
    rank: Any = reduce(np.maximum if is_or else np.minimum, ranks, float(not is_or))
    return np.where(rank == 0.5, np.nan, rank)
