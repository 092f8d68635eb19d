import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import dask
import psutil
import pytest
import xarray as xr
from distributed import Client

import popstudy

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@pytest.fixture
def separate_cluster(tmp_path_factory):
    """A `dask scheduler` and two `dask worker` processes, in their own directory."""
    directory = tmp_path_factory.mktemp("cluster")
    file = directory / "scheduler.json"

    def start(*arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            *LOOPBACK,
            "--scheduler-file",
            str(file),
        ]
        return psutil.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)

    processes = [start("scheduler", "--port", "0")]
    processes += [start("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        with Client(scheduler_file=str(file), set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, processes[0], processes[1:]
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


def test_connect_needs_no_shared_files_and_survives_a_worker_death(
    project, run, separate_cluster, monkeypatch
):
    address, scheduler, workers = separate_cluster
    private = project.directory / "private"
    private.mkdir()
    (private / "offsets.txt").write_text("0.5")
    (private / "helper.py").write_text("def read(path): return float(path.read_text())")
    (private / "user.py").write_text(
        "import time, pathlib\n"
        "def cluster(catalogue, rng, table: pathlib.Path):\n"
        "    import helper\n"
        "    time.sleep(0.05)\n"
        "    return catalogue.points[:, 0] > helper.read(table) + rng.random()"
    )
    method = {"name": f"{private}/user.py:cluster", "table": private / "offsets.txt"}
    study = {"replicates": 120, "catalogue": {"source": "gaussians"}, "method": [method]}
    expected = run(study, project.directory / "local").dataset

    # Delete the files once the driver has read them, so that no worker can open them.
    register = Client.register_plugin
    monkeypatch.setattr(
        Client, "register_plugin", lambda *a, **k: (shutil.rmtree(private), register(*a, **k))
    )
    done_at_death = []

    def kill_worker():
        while private.exists() or popstudy.status(project.out).done < 20:
            time.sleep(0.05)
        workers[0].kill()
        done_at_death.append(popstudy.status(project.out).done)

    threading.Thread(target=kill_worker, daemon=True).start()
    results = popstudy.run(study, project.out, scheduler=address, report=False)
    assert 20 <= done_at_death[0] < 120
    assert (results.dataset.status == "ok").all()
    xr.testing.assert_identical(results.dataset, expected)
    assert not workers[1].children()

    monkeypatch.undo()
    threading.Timer(3, scheduler.kill).start()
    endless = project.write_study("pause = 0.05", header="replicates = 10000")
    with pytest.raises(popstudy.InputError, match="Dask scheduler"):
        popstudy.run(endless, project.directory / "orphaned", scheduler=address)


QUEUE = """
[queue]
system = "slurm"
jobs = 2
cores = 1
memory = "2GB"
walltime = "00:10:00"
shared_temp_directory = "{directory}"
local_directory = "{directory}"
scheduler_options = {{ host = "127.0.0.1" }}
worker_extra_args = ["--host", "127.0.0.1"]
"""


@pytest.fixture
def slurm(project, monkeypatch):
    """`sbatch` and `scancel` are mocks that run the job script on this machine."""
    commands = {
        "sbatch": f'cp "$1" {project.directory}/job$$.sh\n'
        f"setsid bash {project.directory}/job$$.sh >/dev/null 2>&1 &\n"
        f"echo $! >>{project.directory}/submitted\n"
        'echo "Submitted batch job $!"',
        "scancel": 'kill -9 -- "-$1" 2>/dev/null; true',
    }
    for name, body in commands.items():
        (project.directory / name).write_text(f"#!/bin/bash\n{body}\n")
        (project.directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.directory}{os.pathsep}{os.environ['PATH']}")
    return QUEUE.format(directory=project.directory)


def test_connect_uses_tls_for_slurm_jobs(project, run, slurm):
    study = project.write_study(slurm)
    queued = popstudy.run(study, project.out, report=False).dataset
    scripts = [path.read_text() for path in project.directory.glob("job*.sh")]
    assert len(scripts) == 2
    for text in ("#SBATCH -t 00:10:00", "tls://127.0.0.1", "--tls-ca-file"):
        assert text in scripts[0]
    xr.testing.assert_identical(queued, run(study, project.directory / "local").dataset)


def test_connect_replaces_a_finished_job(project, slurm):
    submitted = project.directory / "submitted"

    def cancel_job():
        while not (project.directory / "calls.log").exists():
            time.sleep(0.05)
        subprocess.run(["scancel", submitted.read_text().strip()], check=True)

    threading.Thread(target=cancel_job, daemon=True).start()
    study = project.write_study("pause = 0.5" + slurm.replace("jobs = 2", "jobs = 1"))
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "100ms"}):
        results = popstudy.run(study, project.out, report=False)
    assert (results.dataset.status == "ok").all()
    assert len(submitted.read_text().split()) == 2


@pytest.mark.usefixtures("slurm")
def test_connect_raises_if_the_queue_rejects_a_job(project, caplog):
    (project.directory / "sbatch").write_text("#!/bin/bash\necho invalid partition >&2; exit 1")
    with pytest.raises(popstudy.InputError, match=r"sbatch.*\(invalid partition\)"):
        popstudy.run(project.write_study(QUEUE.format(directory=project.directory)), project.out)
    assert "Traceback" not in caplog.text


def test_connect_keeps_ctrl_c_exit_code_on_a_queue(project, slurm):
    study = project.write_study("pause = 0.5" + slurm, header="replicates = 1000")
    command = [sys.executable, "-m", "popstudy", "run", study, "--out", project.out]
    driver = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert "Waiting for workers" in driver.stderr.readline()
    driver.send_signal(signal.SIGINT)
    assert "resumes" in driver.communicate(timeout=120)[1]
    assert driver.returncode == 130


@pytest.mark.parametrize(
    ("system", "command"), [("slurm", "sbatch"), ("pbs", "qsub"), ("htcondor", "condor_submit")]
)
def test_connect_names_a_missing_submit_command(project, system, command, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    table = QUEUE.format(directory=project.directory).replace("slurm", system)
    if system == "htcondor":
        table = table.replace('walltime = "00:10:00"', 'disk = "1GB"')
    with pytest.raises(popstudy.InputError, match=f"{command}.*PATH"):
        popstudy.run(project.write_study(table), project.out)
