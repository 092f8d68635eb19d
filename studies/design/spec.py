"""The schema of a study file. `plan.py` validates the sources and methods that it names."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from popstudy.popsim.exceptions import (
    InputError,
    make_unknown_name_error,
    translate_validation_errors,
)
from popstudy.studies.plugins.code import get_callable_name
from popstudy.validation.checks import Check
from popstudy.validation.scoring.measures import get_measure

CAMPAIGN_DIRECTORY = Path(__file__).parents[1] / "campaigns"
MAX_FILE_BYTES = 1_000_000

Count = Annotated[int, Field(ge=1, strict=True)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class _WithOptions(_Table):
    model_config = ConfigDict(extra="allow")

    @property
    def options(self) -> dict[str, Any]:
        """The keys that are passed to the source, method or queue."""
        return dict(self.model_extra or {})


class CatalogueTable(_WithOptions):
    """`[catalogue]`: the source and its options."""

    source: Any


class MethodTable(_WithOptions):
    """`[[method]]`: a method and its options."""

    name: Any
    label: Annotated[str, Field(min_length=1)] | None = None


class QueueTable(_WithOptions):
    """`[queue]`: a batch queue. Other keys are passed to dask-jobqueue."""

    system: Literal["slurm", "pbs", "htcondor"]
    jobs: Count


class Adaptive(_Table):
    """Stop a cell once `measure` has a Monte Carlo error of at most `mcse` for every method."""

    measure: str
    mcse: Annotated[float, Field(gt=0)]
    min_replicates: Annotated[int, Field(ge=2, strict=True)] = 50

    @field_validator("measure")
    @classmethod
    def _validate_measure(cls, name: str) -> str:
        if get_measure(name).is_p_value or name == "nsim":
            raise ValueError(f"{name} has no Monte Carlo error to stop on; try coverage or bias")
        return name


class InferTable(_Table):
    """`[infer]`: options that only `popstudy infer` reads."""

    summaries: Any = None


class Study(_Table):
    """The tables of a study file."""

    name: Annotated[str, Field(min_length=1)] = "study"
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = 0
    replicates: Count = 100
    level: Annotated[float, Field(gt=0, lt=1)] = 0.9
    time_limit: Annotated[float, Field(gt=0, le=1e6)] | None = None  # seconds for one trial
    catalogue: CatalogueTable
    sweep: dict[str, list[Any]] = {}
    prior: dict[str, Any] = {}
    method: list[MethodTable] = []
    check: list[Check] = []
    adaptive: Adaptive | None = None
    queue: QueueTable | None = None
    infer: InferTable | None = None
    _file: Path | None = None
    _text: str | None = None

    @property
    def file(self) -> Path | None:
        """The study file, if there is one."""
        return self._file

    @property
    def text(self) -> str | None:
        """That file's text when it was read."""
        return self._text

    @property
    def directory(self) -> Path:
        """The base of the study's relative paths."""
        return self._file.parent if self._file else Path.cwd()

    def to_serialisable(self) -> dict[str, Any]:
        """Return the tables as JSON values, with callables replaced by their names."""
        return dict(to_serialisable(self.model_dump()))

    @field_validator("sweep", mode="before")
    @classmethod
    def _flatten_sweep(cls, sweep: Any) -> Any:
        if not isinstance(sweep, Mapping):
            return sweep
        flat: dict[str, list[Any]] = {}
        for key, values in sweep.items():
            if isinstance(values, Mapping):  # TOML parses an unquoted binned-gp.bins as a table
                flat |= {f"{key}.{inner}": v for inner, v in cls._flatten_sweep(values).items()}
                continue
            values = _as_list(values)
            if not isinstance(values, list | tuple | range) or not values:
                raise ValueError(f"{key} must be a non-empty list, but got {values!r}")
            flat[key] = list(values)
        return flat

    @field_validator("prior", mode="before")
    @classmethod
    def _flatten_prior(cls, prior: Any) -> Any:
        if not isinstance(prior, Mapping):
            return prior
        flat: dict[str, Any] = {}
        for key, entry in prior.items():
            if not isinstance(entry, Mapping):
                flat[key] = _as_list(entry)
            elif list(entry) == ["values"]:
                flat[key] = {"values": _as_list(entry["values"])}
            else:
                flat |= {f"{key}.{inner}": v for inner, v in cls._flatten_prior(entry).items()}
        return flat

    @model_validator(mode="before")
    @classmethod
    def _validate_tables(cls, tables: Any) -> Any:
        _validate_keys(tables, cls, "key")
        _validate_keys(tables.get("adaptive"), Adaptive, "key in [adaptive]:")
        if isinstance(tables.get("method"), Mapping):
            raise ValueError("write [[method]] with double brackets, once for each method")
        return tables


StudyLike = Study | Mapping[str, Any] | Path | str


def load_study(study: StudyLike, **overrides: Any) -> Study:
    """Load a study file, a bundled campaign by name, or a dictionary of the same tables.

    `overrides` replace top-level keys such as `replicates`, unless their value is None.
    """
    if isinstance(study, Study):
        file, text = study.file, study.text
        tables = {key: getattr(study, key) for key in study.model_fields_set}
    elif isinstance(study, Mapping):
        file, text, tables = None, None, dict(study)
    else:
        file = _find_study_file(Path(study))
        text, tables = _read_toml(file)
        tables.setdefault("name", file.stem)
    tables |= {key: value for key, value in overrides.items() if value is not None}
    with translate_validation_errors(file.name if file else "The study"):
        loaded = Study.model_validate(tables)
    loaded._file, loaded._text = file, text
    return loaded


def to_serialisable(tables: Any) -> Any:
    """Convert to JSON values, with callables replaced by their names."""

    def serialise(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        return str(value) if isinstance(value, Path) else get_callable_name(value)

    return json.loads(json.dumps(tables, default=serialise))


def list_campaigns() -> dict[str, Path]:
    """Return the bundled study files by name."""
    return {path.stem: path for path in sorted(CAMPAIGN_DIRECTORY.glob("*.toml"))}


def _as_list(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _find_study_file(path: Path) -> Path:
    if path.is_file():
        return path.absolute()
    if str(path) in (campaigns := list_campaigns()):
        return campaigns[str(path)]
    hint = make_unknown_name_error("campaign", str(path), campaigns)
    raise InputError(f"There is no study file {path}. {hint}")


def _read_toml(file: Path) -> tuple[str, dict[str, Any]]:
    if file.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{file} is over the 1 MB limit for a study. Use `fit` on a catalogue.")
    try:
        text = file.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save the study file as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{file} is not a valid TOML study file: {error}.") from None


def _validate_keys(table: Any, model: type[BaseModel], kind: str) -> None:
    for key in table if isinstance(table, Mapping) else ():
        if key not in model.model_fields:
            raise make_unknown_name_error(kind, str(key), model.model_fields)
