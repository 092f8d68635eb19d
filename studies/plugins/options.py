"""Validate a source's or method's options against its signature."""

import inspect
from annotationlib import Format, ForwardRef
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import GenericAlias, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from popstudy.popsim.exceptions import InputError, format_validation_error, make_unknown_name_error

Kind = Literal["source", "method"]
REQUIRED = inspect.Parameter.empty
_POSITIONAL_PARAMETERS = {"source": ("rng",), "method": ("catalogue", "rng")}


@dataclass(frozen=True, kw_only=True)
class Option:
    """One keyword parameter of a source or method."""

    name: str
    annotation: Any = Any
    default: Any = REQUIRED

    @property
    def description(self) -> str:
        """The description in its `Field`, or an empty string."""
        return _get_description(self.annotation)

    @property
    def help_text(self) -> str:
        """The description, followed by any `Literal` values."""
        choices = " | ".join(map(str, _get_literals(self.annotation)))
        return f"{self.description} [{choices}]" if choices else self.description

    @property
    def accepts_callable(self) -> bool:
        """Whether it may be a function, which a study file names as `file.py:function`."""
        return _contains_callable(self.annotation)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        # Wrap in a tuple, because pydantic rejects `config` for a bare model.
        wrapped: Any = GenericAlias(tuple, self.annotation)
        return TypeAdapter(wrapped, config=ConfigDict(arbitrary_types_allowed=True))

    def validate(self, value: Any) -> Any:
        """Convert `value` to the annotated type, or raise `InputError`."""
        try:
            (converted,) = self._adapter.validate_python((value,))
        except ValidationError as error:
            problem = format_validation_error(error)
        else:
            if not isinstance(value, bool) or isinstance(converted, bool):
                return converted
            problem = "expected a number"
        hint = f" ({self.name}: {self.description.rstrip('.')}.)" if self.description else ""
        raise InputError(f"{self.name} = {value!r} is invalid: {problem}.{hint}")


@dataclass(frozen=True, kw_only=True)
class Signature:
    """All options of a source or method."""

    options: Mapping[str, Option]
    accepts_any_option: bool  # it takes **options

    def validate(self, values: Mapping[str, Any], *, subject: str) -> dict[str, Any]:
        """Convert a complete set of options, rejecting unknown and missing ones."""
        for name in values:
            if name not in self.options and not self.accepts_any_option:
                raise make_unknown_name_error(f"option of {subject}:", name, self.options)
        for name, option in self.options.items():
            if option.default is REQUIRED and name not in values:
                raise InputError(f"Missing option {name!r} of {subject}. {option.description}")
        return self.convert(values)

    def convert(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert a subset of the options to their annotated types."""
        return {
            name: self.options[name].validate(value) if name in self.options else value
            for name, value in values.items()
        }


def get_signature(function: Any, kind: Kind) -> Signature:
    """Return the options that follow `rng`, or the parameters of a scikit-learn clusterer."""
    if not hasattr(function, "fit_predict"):
        return _inspect_signature(function, _POSITIONAL_PARAMETERS[kind])
    if isinstance(function, type):
        return _inspect_signature(function, ())
    options = {name: Option(name=name, default=v) for name, v in function.get_params().items()}
    return Signature(options=options, accepts_any_option=False)


def _inspect_signature(function: Callable[..., Any], positional: tuple[str, ...]) -> Signature:
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError:  # annotations that exist only for a type checker
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    try:
        bound = signature.bind_partial(*positional).arguments
    except TypeError:
        raise InputError(
            f"{getattr(function, '__name__', function)} must take ({', '.join(positional)}) first, "
            f"then its options, but it takes ({', '.join(signature.parameters)})."
        ) from None
    parameters = [p for p in signature.parameters.values() if p.name not in bound]
    options = {
        p.name: Option(name=p.name, annotation=_get_annotation(p), default=p.default)
        for p in parameters
        if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
    }
    has_var_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)
    return Signature(options=options, accepts_any_option=has_var_keyword)


def _get_annotation(parameter: inspect.Parameter) -> Any:
    is_unusable = parameter.annotation is REQUIRED or _is_unresolved(parameter.annotation)
    return Any if is_unusable else parameter.annotation


def _is_unresolved(annotation: Any) -> bool:
    if get_origin(annotation) is Literal:
        return False
    parts = get_args(annotation)[: 1 if get_origin(annotation) is Annotated else None]
    return isinstance(annotation, str | ForwardRef) or any(map(_is_unresolved, parts))


def _contains_callable(annotation: Any) -> bool:
    if (get_origin(annotation) or annotation) is Callable:
        return True
    is_wrapper = get_origin(annotation) in (Annotated, Union, UnionType)
    return is_wrapper and any(map(_contains_callable, get_args(annotation)))


def _get_literals(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [literal for part in get_args(annotation) for literal in _get_literals(part)]


def _get_description(annotation: Any) -> str:
    if isinstance(annotation, FieldInfo):
        return annotation.description or ""
    return next(filter(None, map(_get_description, reversed(get_args(annotation)))), "")
