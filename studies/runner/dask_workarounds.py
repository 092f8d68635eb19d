"""Every use of Dask's internals. Each has a test that fails if Dask changes it."""

import ssl
from typing import Any

from distributed import Security, SpecCluster, Status
from distributed.comm.inproc import global_manager


class EofTolerantSecurity(Security):
    """TLS that accepts an EOF without close_notify, which is how Dask closes a connection.

    Otherwise, with OpenSSL 3.4 and later, the error persists and breaks the thread's other
    connections (python/cpython#148594). Dask's messages are length-prefixed, so this is safe.
    """

    def get_listen_args(self, role: str) -> dict[str, Any]:
        """Return the arguments of a listener."""
        return _set_ignore_eof(super().get_listen_args(role))

    def get_connection_args(self, role: str) -> dict[str, Any]:
        """Return the arguments of a connection."""
        return _set_ignore_eof(super().get_connection_args(role))


def set_inproc_host() -> None:
    """Name in-process endpoints by loopback, or Dask looks up a route to the internet."""
    global_manager._ip = "127.0.0.1"


def submit_jobs(cluster: SpecCluster, job_count: int) -> None:
    """Submit jobs synchronously, raising `RuntimeError` if the queue rejects one.

    `cluster.scale` only logs the rejection, and the run would wait for workers indefinitely.
    """

    async def submit() -> None:
        for _ in range(job_count):
            cluster.worker_spec.update(cluster.new_worker_spec())
        await cluster

    try:
        cluster.sync(submit)
    except RuntimeError:
        for job in cluster.workers.values():
            job.status = Status.failed  # or closing the cluster fails an assertion in Dask
        raise


def _set_ignore_eof(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
    return arguments
