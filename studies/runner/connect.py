"""Connect to workers: locally, through a scheduler, or on a batch queue."""

import logging
import shutil
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Scheduler, SpecCluster, Worker

from popstudy.popsim.exceptions import InputError
from popstudy.studies.design.spec import QueueTable
from popstudy.studies.runner.dask_workarounds import (
    EofTolerantSecurity,
    set_inproc_host,
    submit_jobs,
)
from popstudy.studies.runner.worker import close_idle_sandboxes

MAX_LOCAL_WORKERS = 512
# Dask serves status pages on every interface unless it is given an address.
_LOOPBACK = "127.0.0.1:0"
_QUEUE_CLASSES = {"slurm": "SLURMCluster", "pbs": "PBSCluster", "htcondor": "HTCondorCluster"}


@contextmanager
def connect(
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Client | None = None,
    queue: QueueTable | None = None,
) -> Iterator[Client]:
    """Yield a Dask client. Each of `workers`, `scheduler` and `client` overrides `queue`."""
    choices = {"workers": workers, "scheduler": scheduler, "client": client}
    if len(names := [name for name, value in choices.items() if value is not None]) > 1:
        raise InputError(f"Expected at most one of {list(choices)}, but got {names}.")
    with ExitStack() as stack:
        if scheduler is not None:
            client = stack.enter_context(_connect_to_scheduler(scheduler))
        elif client is None:
            if queue and workers is None:
                cluster = stack.enter_context(_create_queue_cluster(queue))
                _start_jobs(cluster, queue.jobs)
            else:
                cluster = stack.enter_context(_create_local_cluster(workers))
            client = stack.enter_context(Client(cluster, set_as_default=False))
        try:
            yield client
        finally:
            if client.status == "running":
                with suppress(OSError):  # the scheduler itself may have failed
                    client.run(close_idle_sandboxes, on_error="ignore")


def _create_local_cluster(workers: int | None) -> SpecCluster:
    """Start Dask in this process, with one thread for each sandbox.

    It starts quickly, needs no `if __name__ == "__main__"`, and accepts no work from sockets, so
    other users of the machine cannot send it code.
    """
    if workers is not None and not 1 <= workers <= MAX_LOCAL_WORKERS:
        raise InputError(f"Expected 1 <= workers <= {MAX_LOCAL_WORKERS}, but got {workers}.")
    set_inproc_host()
    options = {"protocol": "inproc://", "dashboard": False, "dashboard_address": _LOOPBACK}
    worker_options = options | {"nthreads": workers or CPU_COUNT, "memory_limit": 0}
    configuration = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        "distributed.scheduler.worker-ttl": None,  # a laptop may be suspended
    }
    with dask.config.set(configuration):
        return SpecCluster(
            scheduler={"cls": Scheduler, "options": options},
            workers={0: {"cls": Worker, "options": worker_options}},
            silence_logs=logging.CRITICAL,
        )


def _connect_to_scheduler(address: str) -> Client:
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot connect to a Dask scheduler at {address} ({error}). "
            "Start `dask scheduler`, and give the address that it prints."
        ) from None


def _create_queue_cluster(queue: QueueTable) -> SpecCluster:
    """Create a dask-jobqueue cluster with TLS, whose jobs are cancelled when it is closed."""
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        import cryptography  # noqa: F401
        import dask_jobqueue
    except ImportError:
        raise InputError("[queue] requires an optional extra: pip install '.[queue]'.") from None
    if signal.getsignal(signal.SIGINT) is not interrupt_handler:
        signal.signal(signal.SIGINT, interrupt_handler)  # the import makes Ctrl-C exit with 0
    # The default directory for TLS keys is also ".", but dask-jobqueue then warns.
    key_directory = dask.config.get(f"jobqueue.{queue.system}.shared-temp-directory", None) or "."
    security = EofTolerantSecurity.temporary()
    defaults = {"processes": 1, "security": security, "shared_temp_directory": key_directory}
    options: dict[str, Any] = defaults | queue.options
    scheduler_options = options.get("scheduler_options", {})
    options["scheduler_options"] = {"dashboard_address": _LOOPBACK} | scheduler_options
    options["worker_extra_args"] = [
        *("--no-dashboard", "--dashboard-address", _LOOPBACK),
        *options.get("worker_extra_args", ()),
    ]
    try:
        return getattr(dask_jobqueue, _QUEUE_CLASSES[queue.system])(**options)
    except (TypeError, ValueError) as error:
        raise InputError(f"[queue]: {error}") from None


def _start_jobs(cluster: Any, job_count: int) -> None:
    """Keep `job_count` jobs in the queue, replacing any that exits."""
    command = cluster.job_cls.submit_command.split()[0]
    if not shutil.which(command):
        raise InputError(f"[queue]: {command} is not on PATH. Use the login node, or --workers.")
    try:
        submit_jobs(cluster, job_count)
    except RuntimeError as error:
        reason = " ".join(str(error).rpartition("stderr:")[2].split())
        raise InputError(f"{command} rejected the job ({reason}). Fix the [queue] table.") from None
    cluster.adapt(minimum_jobs=job_count, maximum_jobs=job_count)
