"""The subprocess in which trials run, isolated from its Dask worker.

A trial that crashes or hangs, even in compiled code, affects only this process, and the worker can
identify the trial. Requests and replies are pickles on the process's standard streams.
"""

import contextlib
import ctypes
import os
import pickle
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from multiprocessing.shared_memory import SharedMemory
from typing import IO, Any

import psutil

from popstudy.popsim.exceptions import InputError
from popstudy.studies.design.plan import Plan
from popstudy.studies.plugins.code import InstalledCode
from popstudy.studies.plugins.gc_freeze import freeze_collector
from popstudy.studies.plugins.plugin import Plugin
from popstudy.studies.trial.record import Record
from popstudy.studies.trial.steps import References, Row, Step, run_steps

_SINGLE_THREADED = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")
}
# -P omits the working directory, where a user's random.py would shadow the standard library.
_COMMAND = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
_PR_SET_PDEATHSIG = 1


class SandboxExitError(Exception):
    """The sandbox process exited before it replied."""


class SharedStepCounter:
    """The index and start time of the sandbox's current step, in shared memory.

    The worker cannot request them: replies are buffered, and a hung trial may hold the GIL.
    """

    _LAYOUT = struct.Struct("qd")

    def __init__(self, name: str | None = None) -> None:
        self.memory = SharedMemory(name, create=name is None, size=self._LAYOUT.size, track=False)

    def start_step(self, index: int) -> None:
        """Record that the step at `index` in its batch starts now."""
        self._LAYOUT.pack_into(self.memory.buf or bytearray(), 0, index, time.time())

    def read(self) -> tuple[int, float]:
        """Return the current step's index and its elapsed seconds."""
        index, start_time = self._LAYOUT.unpack_from(self.memory.buf or b"")
        return index, time.time() - start_time

    def release_name(self) -> None:
        """Unlink the memory, so that it is freed once both processes exit."""
        with contextlib.suppress(OSError):
            self.memory.unlink()


class Sandbox:
    """A child process that runs steps of the most recently loaded plan."""

    def __init__(self) -> None:
        self._counter = SharedStepCounter()
        self._steps: Sequence[Step] = ()
        # A new session delivers Ctrl-C only to the driver, which then shuts down in order.
        self._process = subprocess.Popen(
            [*_COMMAND, self._counter.memory.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _SINGLE_THREADED,
            start_new_session=True,
        )
        self._plan: bytes | None = None
        self.timed_out = False

    def load(self, pickled_plan: bytes) -> None:
        """Send the plan, unless the process already has it."""
        if pickled_plan is not self._plan:
            self._send(pickled_plan)
            self._receive()
            self._plan = pickled_plan

    def run(
        self,
        steps: Sequence[Step],
        references: References,
        *,
        deadline_s: float,
        unbuffered: bool,
        time_limit: float | None,
    ) -> Iterator[Row | Record]:
        """Yield the output of `run_steps`. Unless `unbuffered`, a crash may lose finished rows."""
        self._counter.start_step(0)
        self._steps = tuple(steps)
        self._send((steps, references, deadline_s, unbuffered))
        while True:
            with self._kill_after(time_limit) if time_limit else contextlib.nullcontext():
                reply = self._receive()
            if reply is None:
                self._steps = ()
                return
            yield reply

    def get_running_step(self) -> tuple[Step, float] | None:
        """Return the current step and its elapsed seconds, or None if the process is idle."""
        steps, (index, elapsed_s) = self._steps, self._counter.read()
        return (steps[index], elapsed_s) if index < len(steps) else None

    def kill(self) -> None:
        """Kill the process and its descendants."""
        with contextlib.suppress(psutil.Error):
            if self._process.poll() is None:
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    child.kill()
        self._process.kill()

    def close(self, *, timeout_s: float = 0) -> None:
        """Wait up to `timeout_s` for a clean exit, which runs exit handlers, then kill it."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._process.communicate(timeout=timeout_s)
        self.kill()
        with contextlib.suppress(OSError):
            self._process.__exit__(None, None, None)
        self._counter.release_name()

    @contextlib.contextmanager
    def _kill_after(self, timeout_s: float) -> Iterator[None]:
        def handle_timeout() -> None:
            self.timed_out = True
            self.kill()

        timer = threading.Timer(timeout_s, handle_timeout)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _send(self, request: Any) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # the next `_receive` reports the exit
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout
        try:
            reply = pickle.load(self._process.stdout)
        except EOFError, pickle.UnpicklingError:
            code = self._process.wait()
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise SandboxExitError(cause) from None
        if isinstance(reply, InputError):
            raise reply
        return reply


def serve() -> None:
    """Serve the requests of a `Sandbox`, in the child process."""
    if sys.platform == "linux":  # exit with the worker, even during a trial
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Redirect stdin and stdout, which user code may read and write.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    counter = SharedStepCounter(sys.argv.pop())
    counter.release_name()
    freeze_collector()
    with contextlib.suppress(EOFError, BrokenPipeError):
        _handle_requests(requests, replies, counter)


def _handle_requests(requests: IO[bytes], replies: IO[bytes], counter: SharedStepCounter) -> None:
    while True:
        request = pickle.load(requests)
        final_reply: InputError | None = None
        try:
            if isinstance(request, bytes):
                plan = _load_plan(request)
            else:
                steps, references, deadline_s, unbuffered = request
                finished_count = 0
                for reply in run_steps(plan, steps, references, deadline_s=deadline_s):
                    pickle.dump(reply, replies)
                    if unbuffered:
                        replies.flush()
                    if isinstance(reply, Row):
                        finished_count += 1
                        counter.start_step(finished_count)
        except InputError as error:
            final_reply = InputError(str(error))
        pickle.dump(final_reply, replies)
        replies.flush()
        sys.stdout.flush()


def _load_plan(pickled: bytes) -> Plan:
    try:
        plan: Plan = pickle.loads(pickled)
    except Exception as error:
        raise InputError(
            f"A worker cannot load the study's code ({error!r}). Install the same packages there."
        ) from error
    sources = (configuration.source for configuration in plan.configurations)
    plugins = [plugin for plugin in (*plan.methods, *sources) if isinstance(plugin, Plugin)]
    codes = {id(code): code for p in plugins for code in (p.code, *p.functions.values())}
    for code in codes.values():
        if isinstance(code, InstalledCode):
            code.verify()
    return plan
