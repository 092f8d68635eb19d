import errno
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
import xarray as xr

import popstudy
from popstudy.popsim.exceptions import FULL_DISK_REMEDY

# The catalogue's first number selects the same few trials in every run.
FAULTY = """
    def inject_fault(catalogue, rng, fault):
        if catalogue.points[0, 0] > 4:
            log(fault)
            if fault == "raise":
                raise ZeroDivisionError("on purpose")
            if fault == "exit":
                raise SystemExit
            if fault == "crash":
                import ctypes
                ctypes.string_at(0)
            if fault == "hang":
                import re
                re.match("(a+)+b", "a" * 80)  # holds the GIL
        print("noise on standard output")
        return catalogue.truth.labels
"""


def start_driver(project, study, *options, **popen):
    command = [sys.executable, "-m", "popstudy", "run", study, "--out", project.out, *options]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen([*map(str, command)], **pipes, **popen)


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def count_stored(project):
    with suppress(popstudy.InputError):
        return popstudy.status(project.out).done
    return 0


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("fault", "expected", "max_attempts"),
    [
        ("raise", "ZeroDivisionError: on purpose", 1),
        ("exit", "SystemExit", 1),
        ("crash", "crashed its process: Segmentation fault", 4),
        ("hang", "time_limit of 2 s", 1),
    ],
)
def test_run_isolates_and_records_a_faulty_trial(project, run, fault, expected, max_attempts):
    project.write_code(FAULTY)
    header = "replicates = 4\nseed = 2" + ("\ntime_limit = 2" if fault == "hang" else "")
    study = project.write_study(
        f'fault = "{fault}"', header=header, methods=["toy.py:split", "toy.py:inject_fault"]
    )
    dataset = run(study).dataset
    calls = project.pop_calls()
    should_fail = [
        popstudy.replay(study, method="toy.py:split", replicate=replicate)[0].points[0, 0] > 4
        for replicate in range(4)
    ]
    assert 0 < sum(should_fail) < 4
    assert dataset.status.values.tolist() == [
        ["ok"] * 4,
        ["raised" if fails else "ok" for fails in should_fail],
    ]
    assert expected in dataset.error_text.item()
    assert dataset.recovered.values[1].tolist() == [0 if fails else 1 for fails in should_fail]
    assert sum(should_fail) <= calls.count(fault) <= max_attempts * sum(should_fail)
    project.pop_calls()
    run(study)
    assert project.pop_calls() == []  # never redrawn


def test_run_retries_timed_out_trials_under_a_longer_limit(project, run):
    def run_with_limit(seconds):
        return run(
            project.write_study("pause = 0.5", header=f"replicates = 1\ntime_limit = {seconds}")
        )

    assert run_with_limit(0.2).dataset.status.item() == "raised"
    assert popstudy.status(project.out).trials["toy.py:split"]["raised"] == 1
    assert run_with_limit(60).dataset.status.item() == "ok"
    project.pop_calls()
    run_with_limit(120)
    assert project.pop_calls() == []


def test_run_counts_an_unconverged_fit_as_a_failure(run):
    def return_unconverged(catalogue, rng):
        labels = catalogue.truth.labels
        return popstudy.Clustering.from_labels(catalogue.points, labels, converged=False)

    results = run(
        {
            "replicates": 2,
            "catalogue": {"source": "gaussians"},
            "method": [{"name": return_unconverged}],
        }
    )
    assert (results.dataset.status == "unconverged").all()
    scores = results.scores.set_index("measure").value
    assert (scores["failure_rate"], scores["recovery"]) == (1, 0)
    assert "2 trials" in str(results)


def test_run_stops_if_the_source_rejects_its_options(run):
    def reject_options(rng):
        raise popstudy.InputError("Nothing can be detected.")

    with pytest.raises(popstudy.InputError, match="Nothing can be detected"):
        run({"catalogue": {"source": reject_options}, "method": [{"name": "kmeans"}]})


def test_run_retries_an_externally_killed_process(project, run):
    project.write_code("""
        def kill_once(catalogue, rng):
            with __import__("contextlib").suppress(FileExistsError):
                Path(__file__).with_name("killed").touch(exist_ok=False)
                os.kill(os.getpid(), 9)
            return catalogue.truth.labels
    """)
    assert (run(project.write_study(methods=["toy.py:kill_once"])).dataset.status == "ok").all()
    assert (project.directory / "killed").exists()


@pytest.mark.parametrize(
    "kills", [6, pytest.param(20, marks=[pytest.mark.thorough, pytest.mark.manual])]
)
def test_run_resumes_after_the_driver_is_killed(project, run, kills):
    body = "jitter = 2.0\npause = 0.02\n[sweep]\nsize = [20, 40]\ndrop = [0.1, 0.3]"
    study = project.write_study(body, header="replicates = 100")
    rng = np.random.default_rng(1)
    progress = [0]
    for kill in range(kills):
        project.pop_calls()
        driver = start_driver(project, study, "--workers", 2)
        if kill % 4:  # most moments fall among the trials, the others in start-up
            wait_until((project.directory / "calls.log").exists)
        time.sleep(rng.uniform(0, 0.5 if kill % 4 else 1.5))
        children = driver.children(recursive=True)
        driver.kill()
        driver.communicate()
        wait_until(lambda: all(map(has_exited, children)))  # noqa: B023
        progress.append(count_stored(project))
    assert progress == sorted(progress)
    assert 0 < progress[-1] < 400
    uninterrupted = run(study, project.directory / "undisturbed").dataset
    xr.testing.assert_equal(run(study).dataset, uninterrupted)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process with its parent")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_run_leaves_no_process_after_a_signal(project, stop):
    project.write_code(FAULTY)
    study = project.write_study(
        'fault = "hang"', header="seed = 2", methods=["toy.py:inject_fault"]
    )
    driver = start_driver(project, study, "--workers", 1)
    wait_until(lambda: "hang" in project.pop_calls())
    children = driver.children(recursive=True)
    driver.send_signal(stop)
    _, errors = driver.communicate(timeout=60)
    assert children
    wait_until(lambda: all(map(has_exited, children)), timeout_s=10)
    assert "Traceback" not in errors
    if stop != signal.SIGKILL:
        assert driver.returncode == 130
        assert "resumes" in errors


def test_run_is_loopback_only_readable_and_locked(project, run):
    study = project.write_study("pause = 0.05", header="replicates = 10000")
    driver = start_driver(project, study, "--workers", 2)
    try:
        wait_until(lambda: count_stored(project) >= 4)
        sockets = [
            socket
            for process in (driver, *driver.children(recursive=True))
            for socket in process.net_connections()
        ]
        assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
        assert popstudy.status(project.out).running
        partial = popstudy.report(project.out)
        assert set(partial.dataset.status.values.ravel()) == {"ok", "not run"}
        assert partial.scores.n.max() == (partial.dataset.status == "ok").sum()
        assert (project.out / "report.html").exists()
        with pytest.raises(popstudy.InputError, match="--out"):
            run(study)
    finally:
        driver.kill()
        driver.communicate()
    assert not popstudy.status(project.out).running


def test_run_stops_cleanly_on_a_full_disk(project, run):
    def fill_disk():  # a limit on file size fails writes just as a full disk does
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    study = project.write_study(header="replicates = 600")
    driver = start_driver(project, study, "--workers", 1, preexec_fn=fill_disk)
    _, errors = driver.communicate(timeout=120)
    assert driver.returncode == 2
    assert FULL_DISK_REMEDY in errors
    assert "Traceback" not in errors
    assert 0 < count_stored(project) < 600
    xr.testing.assert_equal(run(study).dataset, run(study, project.directory / "fresh").dataset)


def test_report_keeps_earlier_files_if_writing_fails(project, run):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    run(project.write_study())
    earlier = {path: path.read_bytes() for path in project.out.iterdir()}
    command = [sys.executable, "-m", "popstudy", "report", project.out]
    done = subprocess.run(command, preexec_fn=limit_files, capture_output=True, text=True)
    assert done.returncode == 2
    assert "ulimit -f" in done.stderr
    assert {path: path.read_bytes() for path in project.out.iterdir()} == earlier


def test_run_rejects_a_file_system_without_locks(project, run, monkeypatch):
    def fail_to_lock(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", fail_to_lock)
    with pytest.raises(popstudy.InputError, match="flock") as error:
        run(project.write_study())
    assert "space" not in str(error.value)


def test_run_logs_a_hung_trial_by_name(project, run, monkeypatch):
    monkeypatch.setattr("popstudy.studies.runner.progress.LOG_INTERVAL_S", 0.5)
    monkeypatch.setattr("popstudy.studies.runner.dispatch.POLL_INTERVAL_S", 0.1)
    project.write_code("""
        def hang(catalogue, rng):
            deadline = time.monotonic() + 60
            while len(catalogue) == 31 and time.monotonic() < deadline:
                if Path(__file__).with_name("named").exists():
                    break
                time.sleep(0.05)
            return catalogue.truth.labels
    """)
    lines = []

    def record_line(line):
        lines.append(line)
        if all(any(text in line for line in lines) for text in ("hang, size=31", " fits, ")):
            (project.directory / "named").touch()

    monkeypatch.setattr("popstudy.studies.runner.progress.print_status", record_line)
    body = "[sweep]\nsize = [30, 31]"
    run(project.write_study(body, header="replicates = 1", methods=["toy.py:split", "toy.py:hang"]))
    assert any("toy.py:hang, size=31, replicate 0," in line for line in lines)
    assert any(line.startswith("toy: ") and " of 4 fits, " in line for line in lines)


def test_run_preserves_unrelated_files(project, run):
    project.out.mkdir()
    for name in ("thesis.tex", "scores.csv"):
        (project.out / name).write_text("mine")
    with pytest.raises(popstudy.InputError, match=r"scores\.csv"):
        run(project.write_study())
    assert sorted(os.listdir(project.out)) == ["scores.csv", "thesis.tex"]  # noqa: PTH208
    (project.out / "scores.csv").unlink()
    run(project.write_study())
    assert (project.out / "thesis.tex").read_text() == "mine"


def test_run_rejects_the_directory_of_another_study(project, run):
    study = project.write_study()
    run(study)
    study.write_text(study.read_text().replace('"toy"', '"other"'))
    with pytest.raises(popstudy.InputError, match=r"'toy'.*'other'"):
        run(study)


def test_run_rejects_and_preserves_a_corrupt_journal(project, run):
    project.out.mkdir()
    (project.out / "journal.sqlite").write_text("not a database " * 20)
    with pytest.raises(popstudy.InputError, match=r"journal\.sqlite"):
        run(project.write_study())
    assert (project.out / "journal.sqlite").read_text().startswith("not a database")
