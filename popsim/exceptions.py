"""The exception for invalid input, and helpers that build its messages."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

FULL_DISK_REMEDY = "Free some space, then run the same command again."
NO_LOCKS_REMEDY = (
    "Its file system has no working locks. Choose a directory on another disk, or have this one "
    "mounted with locks (`flock` on Lustre, `lock` on NFS)."
)
_PERMISSION_REMEDY = "Fix the permissions, or choose another path."
_REMEDIES = {
    errno.ENOSPC: FULL_DISK_REMEDY,
    errno.EDQUOT: FULL_DISK_REMEDY,
    errno.EFBIG: "Raise the limit on file size (`ulimit -f`), then run the same command again.",
    errno.ENOLCK: NO_LOCKS_REMEDY,
    errno.ENOSYS: NO_LOCKS_REMEDY,
    errno.EACCES: _PERMISSION_REMEDY,
    errno.EPERM: _PERMISSION_REMEDY,
}


class InputError(ValueError):
    """Invalid input, with a message that names the cause and the remedy.

    The command line prints the message and exits with code 2.
    """


def make_unknown_name_error(kind: str, name: str, allowed_names: Iterable[str]) -> InputError:
    """Return the error for a `name` not in `allowed_names`, suggesting the closest match."""
    choices = list(allowed_names)
    matches = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Allowed: {', '.join(choices) or 'none'}.")


def format_validation_error(error: ValidationError) -> str:
    """Format a pydantic error as one line, with each failing field's name and value."""
    messages = []
    for details in error.errors():
        subject = ".".join(step for step in map(str, details["loc"]) if step.isidentifier())
        if subject and isinstance(details["input"], int | float | str):
            subject += f" = {details['input']!r}"
        message = details["msg"].removeprefix("Value error, ").rstrip(".")
        messages.append(f"{subject}: {message}" if subject else message)
    return "; ".join(dict.fromkeys(messages))


@contextmanager
def translate_validation_errors(subject: str, remedy: str = "") -> Iterator[None]:
    """Re-raise pydantic errors as an `InputError` about `subject`, such as "The study"."""
    from pydantic import ValidationError

    try:
        yield
    except ValidationError as error:
        raise InputError(
            f"{subject}: {format_validation_error(error)}. {remedy}".rstrip()
        ) from None


@contextmanager
def translate_write_errors(path: object) -> Iterator[None]:
    """Re-raise an `OSError` from writing `path` as an `InputError` with a remedy."""
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Choose another path.")
        raise InputError(f"Cannot write {path}: {error.strerror or error}. {remedy}") from error
