"""Open input files, enforce the size limits, and add the file's path to read errors."""

import csv
import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from popstudy.popsim.exceptions import InputError

# Each limit is far above the size of any published catalogue.
SIZE_LIMITS = {
    "rows": 5_000_000,
    "table columns": 10_000,
    "coordinates": 20,
    "files": 20_000,
    "events": 20_000,
    "posterior samples": 50_000_000,
    "injections": 50_000_000,
    "characters of text": 2_000_000_000,
    "lines of text": 10_000_000,
    "characters in one line": 1_000_000,
    "characters in one expression": 1_000,
}
HEAD_BYTES = 1 << 16  # examined to detect a format
_CHUNK_CHARACTERS = 1 << 24
_DECOMPRESSION_ERRORS = (EOFError, gzip.BadGzipFile, tarfile.TarError, zlib.error)
_PARSER_ERRORS = (OSError, ValueError, LookupError, TypeError, SyntaxError, RecursionError)


class FileError(InputError):
    """An `InputError` whose message already names its file."""


def check_limit(quantity: str, count: int) -> None:
    """Raise `InputError` if `count` exceeds ``SIZE_LIMITS[quantity]``."""
    if count > (limit := SIZE_LIMITS[quantity]):
        raise InputError(f"Expected at most {limit:,} {quantity}, but read {count:,}. Use fewer.")


def get_suffix(path: Path) -> str:
    """Return the lower-case suffix, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert errors raised while reading `path` into `FileError`."""
    if not path.is_file():
        raise FileError(f"{path}: {'This is not a' if path.exists() else 'There is no such'} file.")
    if path.stat().st_size == 0:
        raise FileError(f"{path}: The file is empty.")
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        raise FileError(f"{path}: Byte {byte:#04x} is not valid UTF-8. Save as UTF-8.") from error
    except PermissionError as error:
        raise FileError(f"{path}: You have no permission to read this file.") from error
    except _DECOMPRESSION_ERRORS as error:
        raise FileError(f"{path}: {_describe_corruption('compressed', error)}") from error
    except (*_PARSER_ERRORS, csv.Error) as error:
        raise FileError(
            f"{path}: Cannot parse the file ({_summarise_error(error)}). Save the table alone as "
            "CSV, FITS or Parquet."
        ) from error


@contextmanager
def translate_format_errors(kind: str) -> Iterator[None]:
    """Report a library's failure on a file with the signature of `kind` as corruption."""
    try:
        yield
    except InputError, PermissionError, UnicodeDecodeError, MemoryError:
        raise
    except Exception as error:  # each library defines its own exceptions
        raise InputError(_describe_corruption(kind, error)) from error


def open_bytes(path: Path) -> IO[bytes]:
    """Open the file in binary mode, decompressing gzip."""
    with path.open("rb") as stream:
        is_gzip = stream.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzip else path.open("rb")  # type: ignore[return-value]


def read_head(path: Path) -> str:
    """Return the start of any file as text, for format detection. Invalid bytes become U+FFFD."""
    with open_bytes(path) as stream:
        text = stream.read(HEAD_BYTES).decode("utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(source: Path | IO[bytes]) -> str:
    """Read UTF-8 text with universal newlines, stopping as soon as it exceeds a size limit."""
    chunks, character_count, line_count = [], 0, 0
    raw = open_bytes(source) if isinstance(source, Path) else source
    with io.TextIOWrapper(raw, encoding="utf-8-sig") as stream:
        while chunk := stream.read(_CHUNK_CHARACTERS):
            chunks.append(chunk)
            check_limit("characters of text", character_count := character_count + len(chunk))
            check_limit("lines of text", line_count := line_count + chunk.count("\n"))
    return "".join(chunks)


def _describe_corruption(kind: str, error: Exception) -> str:
    cause = _summarise_error(error)
    return f"This {kind} file is truncated or corrupt ({cause}). Download or save it again."


def _summarise_error(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
