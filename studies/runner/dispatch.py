"""Submit batches of trials to workers, with a bounded number in flight."""

import pickle
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import chain, islice

from distributed import Client, Future, KilledWorker

from popstudy.popsim.exceptions import InputError
from popstudy.studies.design.plan import Plan
from popstudy.studies.presentation.formatting import format_cell
from popstudy.studies.runner import progress
from popstudy.studies.runner.worker import Batch, CampaignPlugin, get_running_steps, run_batch
from popstudy.studies.trial.steps import References, Row, Step

# Long enough to amortise Dask's overhead per task, short enough to balance the load.
TARGET_BATCH_S = 0.25
BATCHES_PER_THREAD = 2
# A trial is logged as slow once it takes this multiple of the longest finished batch.
SLOW_TRIAL_FACTOR = 3
POLL_INTERVAL_S = 5


class Dispatcher:
    """A context manager that runs *units*: lists of steps on one catalogue."""

    def __init__(self, client: Client, plan: Plan) -> None:
        self._client = client
        self._plan = plan
        self._plugin_name = f"popstudy-{uuid.uuid4().hex}"
        self._is_registered = self._is_waiting = False
        self._running: dict[Future, Batch] = {}
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._units_per_batch = 1
        self._longest_batch_s = 0.0
        self._poll_time = time.monotonic()
        self._logged_steps: set[Step] = set()

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_disconnected = isinstance(error, CancelledError | OSError)
        if error and (is_disconnected or self._client.status != "running"):
            raise InputError(
                "Lost the connection to the Dask scheduler. Finished trials are stored: repeat "
                "the command once the scheduler is running."
            ) from error
        if self._is_registered:
            self._client.cancel(list(self._running))
            self._client.unregister_worker_plugin(self._plugin_name)

    def run(
        self, units: Iterator[list[Step]], get_references: Callable[[list[Step]], References]
    ) -> Iterator[list[Row]]:
        """Yield rows as they finish. `get_references` looks up rows that were yielded earlier."""
        unfinished: deque[Batch] = deque()
        window = 0
        while True:
            if len(self._running) >= window or self._finished.empty():
                window = BATCHES_PER_THREAD * self._count_threads()
            while len(self._running) < window:
                if unfinished:
                    steps, crashes = unfinished[0].steps, unfinished.popleft().crash_count
                else:
                    steps, crashes = [*chain(*islice(units, self._units_per_batch))], 0
                if not steps:
                    break
                self._submit(Batch(steps, get_references(steps), crash_count=crashes))
            if not self._running:
                return
            batches = self._collect_batches()
            yield [row for batch in batches for row in batch.rows]
            for batch in batches:
                if batch.input_error:
                    raise batch.input_error
                self._update_batch_size(batch)
                unfinished += _split_unfinished(batch)
            if time.monotonic() > self._poll_time + POLL_INTERVAL_S:
                self._log_slow_trials()

    def _log_slow_trials(self) -> None:
        now = self._poll_time = time.monotonic()
        threshold_s = max(progress.LOG_INTERVAL_S, SLOW_TRIAL_FACTOR * self._longest_batch_s)
        if all(batch.creation_time + threshold_s > now for batch in self._running.values()):
            return
        by_worker = self._client.run(get_running_steps, self._plugin_name, on_error="ignore")
        for step, elapsed_s in chain(*by_worker.values()):
            if elapsed_s > threshold_s and step not in self._logged_steps:
                self._logged_steps.add(step)
                progress.print_status(
                    f"Still waiting for {_format_step(self._plan, step)}, after "
                    f"{progress.format_duration(elapsed_s)}. If it hangs, set a `time_limit`."
                )

    def _count_threads(self) -> int:
        thread_count = sum(self._client.nthreads().values())
        if not thread_count and not self._is_waiting:
            progress.print_status("Waiting for workers to join.")
        self._is_waiting = not thread_count
        return max(thread_count, 1)

    def _submit(self, batch: Batch) -> None:
        if not self._is_registered:
            self._register_plugin()
        future = self._client.submit(run_batch, self._plugin_name, pickle.dumps(batch), pure=False)
        self._running[future] = batch
        future.add_done_callback(self._finished.put)

    def _register_plugin(self) -> None:
        try:
            plugin = CampaignPlugin(pickle.dumps(self._plan), self._plan.time_limit)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(
                f"The study's code or options cannot be sent to workers ({error}). "
                "Put the function in a file, and name it as file.py:function."
            ) from error
        self._is_registered = True
        try:
            self._client.register_plugin(plugin, name=self._plugin_name)
        except ImportError as error:
            raise InputError(f"A worker lacks a package ({error}). Install it there.") from None
        except KeyboardInterrupt:
            self._is_registered = False  # unregistering raises if the scheduler never received it
            raise

    def _collect_batches(self) -> list[Batch]:
        """Return the finished batches, or none after a timeout so that new workers are noticed."""
        futures = []
        with suppress(queue.Empty):
            futures.append(self._finished.get(timeout=POLL_INTERVAL_S))
            while True:
                futures.append(self._finished.get_nowait())
        return [self._receive_batch(future) for future in futures]

    def _receive_batch(self, future: Future) -> Batch:
        submitted = self._running.pop(future)
        try:
            return pickle.loads(future.result())
        except KilledWorker:  # trials run in a sandbox and cannot have caused this, so resubmit
            return submitted

    def _update_batch_size(self, batch: Batch) -> None:
        self._longest_batch_s = max(self._longest_batch_s, batch.seconds)
        if unit_count := len({row.step[:2] for row in batch.rows}):
            target_count = int(unit_count * TARGET_BATCH_S / max(batch.seconds, 1e-6))
            self._units_per_batch = max(1, min(target_count, 4 * unit_count))


def _format_step(plan: Plan, step: Step) -> str:
    drop, values = plan.subsets[step.subset], plan.configurations[step.configuration].values
    cell = {**values, **({} if drop is None else {"drop": drop})}
    parts = (plan.labels[step.method], format_cell(cell), f"replicate {step.replicate}")
    return ", ".join(filter(None, parts))


def _split_unfinished(batch: Batch) -> list[Batch]:
    """Halve a batch's remaining steps at a catalogue boundary, to balance the load."""
    steps = batch.steps
    boundaries = [i for i in range(1, len(steps)) if steps[i][:2] != steps[i - 1][:2]]
    if batch.crash_count or not boundaries:
        return [batch] if steps else []
    middle = boundaries[len(boundaries) // 2]
    return [Batch(half, references={}) for half in (steps[:middle], steps[middle:])]
