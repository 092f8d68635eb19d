"""The Dask worker's side: run a batch in a sandbox, and recover from its crashes and timeouts."""

import pickle
import queue
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Worker, WorkerPlugin, get_worker

from popstudy.popsim.exceptions import InputError
from popstudy.studies.storage.journal import TIMED_OUT
from popstudy.studies.trial.record import Record
from popstudy.studies.trial.sandbox import Sandbox, SandboxExitError
from popstudy.studies.trial.steps import References, Row, Step, make_failure_row

# A trial fails only after repeated crashes, since its process may have been killed externally.
MAX_CRASHES = 3
# A batch returns its finished rows after this time, which bounds the loss if the driver dies.
BATCH_DEADLINE_S = 1.0

_idle_sandboxes: queue.SimpleQueue[Sandbox] = queue.SimpleQueue()


@dataclass
class Batch:
    """Steps to run and, once returned, their outcome."""

    steps: list[Step]  # once returned: those that did not run
    references: References
    crash_count: int = 0  # since the last finished step
    rows: list[Row] = field(default_factory=list)
    creation_time: float = field(default_factory=time.monotonic)  # on the driver's clock
    seconds: float = 0
    input_error: InputError | None = None


class CampaignPlugin(WorkerPlugin):
    """Delivers the plan once to each worker, including those that join later."""

    def __init__(self, pickled_plan: bytes, time_limit: float | None) -> None:
        self.pickled_plan = pickled_plan
        self.time_limit = time_limit
        self.busy_sandboxes: set[Sandbox] = set()
        self.is_closed = False

    def teardown(self, worker: Any) -> None:
        """Kill the running trials when the driver unregisters the plug-in."""
        self.is_closed = True
        for sandbox in list(self.busy_sandboxes):
            sandbox.kill()

    def run(self, batch: Batch) -> None:
        """Run a batch in a sandbox, and update the batch with the outcome."""
        sandbox = _acquire_sandbox()
        self.busy_sandboxes.add(sandbox)
        try:
            is_loaded = not self.is_closed and self._load_plan(sandbox, batch)
            is_reusable = is_loaded and self._run_steps(sandbox, batch)
        except InputError as error:
            batch.input_error, is_reusable = error, False
        self.busy_sandboxes.discard(sandbox)
        if is_reusable and not self.is_closed:
            _idle_sandboxes.put(sandbox)
        else:
            sandbox.close()

    def _load_plan(self, sandbox: Sandbox, batch: Batch) -> bool:
        try:
            sandbox.load(self.pickled_plan)
        except SandboxExitError as cause:
            batch.crash_count += 1
            if batch.crash_count > MAX_CRASHES:
                raise InputError(f"Importing the study's code crashes a worker: {cause}.") from None
            return False
        return True

    def _run_steps(self, sandbox: Sandbox, batch: Batch) -> bool:
        """Run the batch's steps, and return whether the sandbox is still alive."""
        # Unbuffered replies are slower, but identify the step that crashed or timed out.
        unbuffered = self.time_limit is not None or batch.crash_count > 0
        partial_record: Record = {}
        start, error = time.perf_counter(), None
        try:
            for reply in sandbox.run(
                batch.steps,
                batch.references,
                deadline_s=BATCH_DEADLINE_S,
                unbuffered=unbuffered,
                time_limit=self.time_limit,
            ):
                if isinstance(reply, Row):
                    batch.rows.append(reply)
                else:
                    partial_record = reply
        except SandboxExitError as cause:
            # If a step has finished since, the earlier crashes belonged to a different step.
            batch.crash_count = 1 if unbuffered and batch.rows else batch.crash_count + 1
            if sandbox.timed_out:
                error = f"TimeoutError: the trial exceeded the time_limit of {self.time_limit:g} s"
            elif batch.crash_count >= MAX_CRASHES:
                error = f"RuntimeError: the trial crashed its process: {cause}"
        else:
            batch.crash_count = 0
        batch.seconds = time.perf_counter() - start
        del batch.steps[: len(batch.rows)]
        is_alive = not (batch.crash_count or sandbox.timed_out)
        if error and batch.steps:
            row = make_failure_row(batch.steps.pop(0), partial_record, error)
            if sandbox.timed_out:
                row = row._replace(status=TIMED_OUT, seconds=self.time_limit or 0)
            batch.rows.append(row)
            batch.crash_count = 0
        return is_alive


def run_batch(plugin_name: str, pickled_batch: bytes) -> bytes:
    """Run a batch as a Dask task. It is sent as bytes, which Dask does not traverse for futures."""
    batch = pickle.loads(pickled_batch)
    plugin = get_worker().plugins.get(plugin_name)
    if isinstance(plugin, CampaignPlugin):
        plugin.run(batch)
    return pickle.dumps(batch)


def get_running_steps(plugin_name: str, dask_worker: Worker) -> list[tuple[Step, float]]:
    """Return a worker's running steps, each with its elapsed seconds."""
    plugin = dask_worker.plugins.get(plugin_name)
    sandboxes = list(plugin.busy_sandboxes) if isinstance(plugin, CampaignPlugin) else []
    return [running for sandbox in sandboxes if (running := sandbox.get_running_step())]


def close_idle_sandboxes() -> None:
    """Close this worker's idle sandboxes concurrently, since each may take a second to exit."""
    with ThreadPoolExecutor(max(_idle_sandboxes.qsize(), 1)) as pool, suppress(queue.Empty):
        while True:
            pool.submit(_idle_sandboxes.get_nowait().close, timeout_s=5)


def _acquire_sandbox() -> Sandbox:
    """Reuse an idle sandbox, whose models are already compiled, or start one."""
    try:
        return _idle_sandboxes.get_nowait()
    except queue.Empty:
        return Sandbox()
