"""The inputs of `fit`, `audit` and `infer`: route their options, and describe them for reports."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import popstudy
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.text import format_list
from popstudy.studies.plugins.code import get_callable_name
from popstudy.studies.plugins.options import Signature
from popstudy.studies.plugins.plugin import Method
from popstudy.studies.presentation.formatting import format_count
from popstudy.studies.registry import DEFAULT_METHODS, METHODS

MAX_LISTED_FILES = 12


def iter_method_signatures(*methods: Any) -> Iterable[Signature]:
    """Yield each method's signature. None yields every default, since the catalogue selects it."""
    for method in methods:
        for candidate in DEFAULT_METHODS.values() if method is None else [method]:
            yield Method.find(candidate, Path()).signature


def route_options(
    signatures: Iterable[Signature],
    options: Mapping[str, Any] | None,
    reading: Mapping[str, Any],
    role: str = "method",
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `options` into those of `signatures` and those of the reader, which join `reading`.

    A name that both accept goes to `signatures`. `role` names their plug-in in error messages.
    """
    signatures = list(signatures) if options else []
    known = dict.fromkeys(name for signature in signatures for name in signature.options)
    routed, reading = {}, {name: value for name, value in reading.items() if value is not None}
    for name, value in (options or {}).items():
        if name not in known and name in ReadOptions.model_fields:
            if name in reading:
                raise InputError(
                    f"`{name}` is given twice, as {reading[name]!r} and {value!r}. Give it once."
                )
            reading[name] = value
        elif name in known or any(signature.accepts_any_option for signature in signatures):
            routed[name] = value
        else:
            allowed = [*known, *ReadOptions.model_fields]
            raise make_unknown_name_error(f"option of the {role} or the reader:", name, allowed)
    return routed, reading


def record_inputs(data: Any, reading: Mapping[str, Any]) -> dict[str, Any]:
    """Return the file names and reading options, without directories, since reports are shared."""
    items = data if isinstance(data, list | tuple) else [data]
    files = [Path(item).name for item in items if isinstance(item, str | os.PathLike)]
    injections = {"injections": Path(reading["injections"]).name} if "injections" in reading else {}
    return {"files": files, **reading, **injections}


def format_input_name(inputs: Mapping[str, Any]) -> str:
    """Name the catalogue in a few words. `inputs` is the result of `record_inputs`."""
    files = inputs.get("files") or ["an in-memory catalogue"]
    return files[0] if len(files) == 1 else format_count(len(files), "file")


def format_origin(inputs: Mapping[str, Any], seed: int) -> str:
    """Return the `origin` of a document about these inputs."""
    name = format_input_name(inputs)
    return f"Computed by popstudy {popstudy.__version__} from {name}, with seed {seed}."


def describe_inputs(catalogue: Catalogue, inputs: Mapping[str, Any]) -> dict[str, object]:
    """Describe the files, the reading options and the catalogue, for a report's provenance."""
    files = format_list(inputs.get("files") or [format_input_name({})], max_count=MAX_LISTED_FILES)
    options = [
        (name, ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
        for name, value in inputs.items()
        if name != "files"
    ]
    objects = f"{len(catalogue):,} in ({', '.join(catalogue.coordinates)})"
    return {"Input": [files, *options], "Objects": objects}


def serialise_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a method's options without `level`, and with callables replaced by their names."""
    return {
        name: get_callable_name(value) if callable(value) else value
        for name, value in options.items()
        if name != "level"
    }


def format_method(name: str, options: Mapping[str, Any], *, cite: bool = False) -> str:
    """Format a method as "kmeans (clusters=3)". With `cite`, append the works to cite for it."""
    settings = ", ".join(f"{key}={value}" for key, value in serialise_options(options).items())
    text = f"{name} ({settings})" if settings else name
    citations = METHODS[name].citations if cite and name in METHODS else ()
    return f"{text}, after {' and '.join(citations)}" if citations else text


def describe_unused_inputs(method: Method, catalogue: Catalogue) -> list[str]:
    """Warn of limits and weights that a user's method may ignore. Built-in methods do so too."""
    notes = []
    if method.entry is None and catalogue.limits is not None and catalogue.limits.any():
        notes.append(
            f"{format_count(int(catalogue.limits.any(axis=1).sum()), 'object')} had a limit "
            f"instead of a value. Unless {method.name} reads `catalogue.limits`, it treated the "
            "limits in `catalogue.points` as measurements."
        )
    if method.entry is None and catalogue.weights is not None:
        notes.append(f"The weights are ignored unless {method.name} reads `catalogue.weights`.")
    return notes
