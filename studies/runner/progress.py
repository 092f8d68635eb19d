"""Report progress on standard error.

A terminal or notebook shows a progress bar. A log file gets a periodic line from the innermost
`track_activity` or `track_fits` block.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import Protocol

from rich.console import Console

LOG_INTERVAL_S = 30


class ProgressCallback(Protocol):
    """The function that `track_fits` yields."""

    def __call__(self, fit_count: int, *, skipped: bool = False) -> None:
        """Count fits as finished or, if `skipped`, subtract them from the total."""


_callback: ContextVar[ProgressCallback | None] = ContextVar("callback", default=None)
_formatters: ContextVar[list[Callable[[], str]] | None] = ContextVar("formatters", default=None)


def print_status(message: str) -> None:
    """Print a line on standard error, without interpreting markup."""
    Console(stderr=True).print(message, markup=False, highlight=False, soft_wrap=True)


def format_duration(seconds: float) -> str:
    """Format as hours:minutes:seconds."""
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def track_activity(activity: str) -> Iterator[None]:
    """Log periodically that an activity, such as "writing the report", is in progress."""
    start = time.monotonic()
    with _log_periodically(
        lambda: f"Still {activity}, after {format_duration(time.monotonic() - start)}."
    ):
        yield


@contextmanager
def track_fits(name: str, total: int) -> Iterator[ProgressCallback]:
    """Yield a callback that counts finished fits. A nested block advances the outer bar."""
    if outer_callback := _callback.get():
        yield outer_callback
        return
    from rich import progress  # every command imports this module, but few show a bar

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("fits,"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True),
        speed_estimate_period=600,
        refresh_per_second=2,
        transient=True,
    )
    task_id = bar.add_task(name, total=total)
    (task,) = bar.tasks

    def advance(fit_count: int, *, skipped: bool = False) -> None:
        nonlocal total
        if skipped:
            total -= fit_count
            bar.update(task_id, total=total)
        elif fit_count:  # measure the rate from the first result, which excludes compilation
            bar.advance(task_id, fit_count)

    def format_line() -> str:
        remaining = format_duration(s) if (s := task.time_remaining) else "an unknown time"
        return f"{name}: {task.completed:,.0f} of {total:,} fits, {remaining} left"

    token = _callback.set(advance)
    try:
        with bar if _is_interactive() else nullcontext(), _log_periodically(format_line):
            yield advance
    finally:
        _callback.reset(token)


def _is_interactive() -> bool:
    console = Console(stderr=True)
    return console.is_terminal or console.is_jupyter


@contextmanager
def _log_periodically(format_line: Callable[[], str]) -> Iterator[None]:
    """Push `format_line` on a stack, whose top is logged by the outermost block's thread."""
    outer_stack = _formatters.get()
    stack = [] if outer_stack is None else outer_stack
    finished = threading.Event()

    def log_until_finished() -> None:
        while not finished.wait(LOG_INTERVAL_S):
            for innermost in stack[-1:]:
                print_status(innermost())

    stack.append(format_line)
    token = _formatters.set(stack)
    if outer_stack is None and not _is_interactive():
        threading.Thread(target=log_until_finished, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        stack.pop()
        _formatters.reset(token)
