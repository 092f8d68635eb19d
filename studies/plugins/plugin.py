"""Built-in and user-defined sources and methods, with validated options.

`load_source` and `load_method` return callables: `source(rng)` and `method(catalogue, rng)`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from popstudy.clustering.result import Result
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.studies import registry
from popstudy.studies.plugins.code import (
    Code,
    InstalledCode,
    LiveCode,
    find_code,
    get_callable_name,
)
from popstudy.studies.plugins.files import FileBundle
from popstudy.studies.plugins.fingerprint import Fingerprint
from popstudy.studies.plugins.options import Kind, Signature, get_signature
from popstudy.validation.validity import to_result


@dataclass(frozen=True, kw_only=True, eq=False)
class Plugin:
    """A function with its options, in a form that can be fingerprinted and sent to workers."""

    kind: ClassVar[Kind]
    name: str
    code: Code
    signature: Signature
    entry: registry.Entry | None  # None unless built in
    directory: Path  # the base of relative paths
    options: Mapping[str, Any] = field(default_factory=dict)  # before conversion
    functions: Mapping[str, Code] = field(default_factory=dict)  # the options that are callables
    files: Mapping[Path, FileBundle] = field(default_factory=dict)  # set by `with_files`

    @classmethod
    def find(cls, reference: Any, directory: Path) -> Self:
        """Resolve a built-in name, `file.py:function`, `module:function` or an object."""
        entries = registry.SOURCES if cls.kind == "source" else registry.METHODS
        code: Code
        if not isinstance(reference, str):
            if not callable(reference) and not hasattr(reference, "fit_predict"):
                raise InputError(f"Expected a name or function as {cls.kind}, got {reference!r}.")
            code, name, entry = LiveCode(target=reference), get_callable_name(reference), None
        elif entry := entries.get(name := reference):
            code = get_builtin_code(entry.function)
        elif ":" in reference:
            code = find_code(reference, directory)
        else:
            raise make_unknown_name_error(
                cls.kind, reference, [*entries, "file.py:function", "module:function"]
            )
        signature = get_signature(code.load(), cls.kind)
        return cls(name=name, code=code, signature=signature, entry=entry, directory=directory)

    @property
    def is_live(self) -> bool:
        """Whether it was given as an object rather than by name."""
        return isinstance(self.code, LiveCode)

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Return a copy with its options replaced and validated."""
        functions: dict[str, Code] = {}
        for name, value in options.items():
            option = self.signature.options.get(name)
            if option and option.accepts_callable and callable(value):
                functions[name] = LiveCode(target=value)
            elif option and option.accepts_callable and isinstance(value, str) and ":" in value:
                functions[name] = find_code(value, self.directory)
        plugin = replace(self, options=dict(options), functions=functions)
        plugin._validate_options()
        return plugin

    def get_nondefault_options(self) -> dict[str, Any]:
        """Return the options that identify its trials: an explicit default changes no seed."""
        declared = self.signature.options
        nondefault = {}
        for name, value in self._validate_options().items():
            if not _is_scalar(value):
                nondefault[name] = self.options[name]
            elif name not in declared or not _matches_default(value, declared[name].default):
                nondefault[name] = value
        return nondefault

    def with_files(self, read_files: Callable[[Path], FileBundle]) -> Self:
        """Return a copy that contains the files named by its `Path` options."""
        paths: list[Path] = []
        _map_paths(self._validate_options(), paths.append)
        return replace(self, files={path: read_files(self._resolve_path(path)) for path in paths})

    def compute_fingerprint(self) -> Fingerprint:
        """Hash its code, libraries and data."""
        file_digests = {str(path): bundle.digest[:16] for path, bundle in self.files.items()}
        parts = self.code.fingerprint | file_digests
        for option, code in self.functions.items():
            parts |= {f"{part} ({option})": digest for part, digest in code.fingerprint.items()}
        # Add the kind, since a source and a method may have the same name, as two lambdas do.
        return {f"{part} of the {self.kind}": digest for part, digest in parts.items()}

    def to_table(self) -> dict[str, Any]:
        """Return its name and options as a table of a study."""
        return {"name": self.code.load() if self.is_live else self.name, **self.options}

    @cached_property
    def function(self) -> Callable[..., Any]:
        """The underlying function, with its options bound."""
        function = self.code.load()
        if hasattr(function, "fit_predict"):
            function = partial(_fit_predict, function)
        return partial(function, **_map_paths(self._validate_options(), self._get_local_path))

    def _validate_options(self) -> dict[str, Any]:
        loaded = {name: code.load() for name, code in self.functions.items()}
        subject = f"the {self.kind} {self.name!r}"
        return self.signature.validate({**self.options, **loaded}, subject=subject)

    def _resolve_path(self, path: Path) -> Path:
        return (self.directory / path.expanduser()).resolve()

    def _get_local_path(self, path: Path) -> Path:
        return self.files[path].path if path in self.files else self._resolve_path(path)

    def __getstate__(self) -> dict[str, Any]:
        # Both may reference user classes, which exist on a worker only after it loads the code.
        state = {key: v for key, v in vars(self).items() if key not in ("function", "signature")}
        options = {name: v for name, v in self.options.items() if name not in self.functions}
        return state | {"options": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, signature=get_signature(state["code"].load(), self.kind))


class Source(Plugin):
    """A plug-in that produces catalogues."""

    kind = "source"

    def __call__(self, rng: np.random.Generator, /, **overrides: Any) -> Catalogue:
        """Produce a catalogue. `overrides`, such as draws from a prior, replace its options."""
        output = self.function(rng, **self.signature.convert(overrides))
        return output if isinstance(output, Catalogue) else Catalogue(points=output)


class Method(Plugin):
    """A plug-in that clusters a catalogue or estimates its parameters."""

    kind = "method"

    def with_level(self, options: Mapping[str, Any], level: float) -> Self:
        """Return a copy with `options`, and with the interval `level` if it has that option."""
        defaults = {"level": level} if "level" in self.signature.options else {}
        return self.with_options(defaults | dict(options))

    @property
    def has_fixed_cluster_count(self) -> bool:
        """Whether its options fix the number of clusters."""
        option = self.signature.options.get(self._count_option)
        return option is not None and type(self.options.get(option.name, option.default)) is int

    def with_cluster_count(self, count: int) -> Self:
        """Return a copy with the number of clusters fixed."""
        return self.with_options({**self.options, self._count_option: count})

    def with_point_estimates_only(self) -> Self:
        """Return a copy that skips the computation of intervals, if it is built in."""
        if self.entry is None:
            return self
        return self.with_options({**self.options, **self.entry.no_interval_options})

    @property
    def _count_option(self) -> str:
        return (self.entry.count_option or "") if self.entry else "n_clusters"  # as in scikit-learn

    def __call__(self, catalogue: Catalogue, rng: np.random.Generator) -> Result:
        """Apply the method and validate its result."""
        # Copy for a user's method, which may modify a catalogue that other methods also use.
        argument = catalogue if self.entry else catalogue.take(np.arange(len(catalogue)))
        return to_result(self.function(argument, rng), catalogue, rng)


def load_source(reference: Any, options: Mapping[str, Any] | None = None) -> Source:
    """Load a source by name or from an object. Paths are relative to the working directory."""
    return Source.find(reference, Path()).with_options(options or {})


def load_method(
    reference: Any, options: Mapping[str, Any] | None = None, *, level: float = 0.9
) -> Method:
    """Load a method by name or from an object. Paths are relative to the working directory."""
    return Method.find(reference, Path()).with_level(options or {}, level)


def get_builtin_code(reference: str) -> InstalledCode:
    """Resolve a `module:name` reference of the registry."""
    module, _, attribute = reference.partition(":")
    return InstalledCode(module=f"popstudy.{module}", attribute=attribute)


def _fit_predict(
    clusterer: Any, catalogue: Catalogue, rng: np.random.Generator, **options: Any
) -> Any:
    """Apply a scikit-learn clusterer, or its class, seeding any unset `random_state`."""
    from sklearn.base import clone

    is_class = isinstance(clusterer, type)
    estimator = clusterer(**options) if is_class else clone(clusterer).set_params(**options)
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    estimator.set_params(**{name: int(rng.integers(2**32)) for name in unseeded})
    return estimator.fit_predict(catalogue.points)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | str | None)


def _matches_default(value: Any, default: Any) -> bool:
    return _is_scalar(default) and value == default


def _map_paths(value: Any, transform: Callable[[Path], Any]) -> Any:
    if isinstance(value, Path):
        return transform(value)
    if type(value) in (list, tuple):
        return type(value)(_map_paths(item, transform) for item in value)
    if type(value) is dict:
        return {key: _map_paths(item, transform) for key, item in value.items()}
    return value
