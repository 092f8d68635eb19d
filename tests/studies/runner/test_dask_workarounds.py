"""Each test fails if Dask changes an internal that `dask_workarounds` relies on."""

import ssl

import pytest
from distributed import Scheduler, SpecCluster, Status
from distributed.comm import inproc
from distributed.deploy.spec import ProcessInterface

from popstudy.studies.runner import dask_workarounds


def test_set_inproc_host_prevents_the_route_lookup(monkeypatch):
    assert hasattr(inproc.global_manager, "_ip"), "Dask's inproc manager has no `_ip`"
    monkeypatch.setattr(inproc.global_manager, "_ip", None)
    monkeypatch.setattr(inproc, "get_ip", lambda: pytest.fail("Dask looked up a route"))
    dask_workarounds.set_inproc_host()
    assert inproc.new_address().startswith("inproc://127.0.0.1/")


def test_eof_tolerant_security_sets_the_option_on_both_ends():
    security = dask_workarounds.EofTolerantSecurity.temporary()
    for arguments in (
        security.get_listen_args("scheduler"),
        security.get_connection_args("worker"),
    ):
        assert arguments["ssl_context"].options & ssl.OP_IGNORE_UNEXPECTED_EOF


def test_submit_jobs_raises_on_rejection_and_lets_the_cluster_close():
    class RejectedJob(ProcessInterface):
        def __init__(self, scheduler=None, name=None):
            super().__init__()

        async def start(self):
            raise RuntimeError("invalid partition")

    dask_workarounds.set_inproc_host()
    options = {"protocol": "inproc://", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    scheduler, worker = {"cls": Scheduler, "options": options}, {"cls": RejectedJob, "options": {}}
    with SpecCluster(scheduler=scheduler, worker=worker) as cluster:
        with pytest.raises(RuntimeError, match="invalid partition"):
            dask_workarounds.submit_jobs(cluster, 2)
        assert len(cluster.worker_spec) == 2
    assert cluster.status == Status.closed
