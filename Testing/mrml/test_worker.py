import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mrml.processes import has_ended
from mrml.scenes import add_volume, run
from priorseg.errors import Cancelled, InputError
from priorseg.progress import Progress
from priorseg_slicer.jobs import Job, Needs, Superseded, WorkerError
from priorseg_slicer.worker.client import Worker

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and the C library")


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.stop()


def start(worker, task, needs=(), **arguments):
    def work(progress):
        yield Needs(needs)
        return (yield from worker.call(f"mrml.worker_tasks:{task}", progress, **arguments))

    return Job(work)


def advance_until_started(job):
    while not job.message:
        assert not job.done
        job.advance()


def test_the_worker_drops_the_plug_ins_that_slicers_launcher_names(worker, tmp_path, monkeypatch):
    monkeypatch.setenv("ITK_AUTOLOAD_PATH", str(tmp_path))
    assert start(worker, "variable", name="ITK_AUTOLOAD_PATH").wait() is None


def test_the_worker_keeps_linear_algebra_to_one_thread_as_the_command_does(worker, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    assert start(worker, "variable", name="OPENBLAS_NUM_THREADS").wait() == "1"


def test_arrays_of_any_layout_cross_the_pipe_unchanged(worker):
    large = np.random.default_rng(0).random((40, 300, 300), np.float32)
    arrays = [large, large[::2, :, ::-1].T, np.zeros((0, 3), int), np.array(True), np.arange(5, dtype=">i2")]
    for sent, received in zip(arrays, start(worker, "echo", value=arrays).wait(), strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)


def test_progress_arrives_in_order(worker):
    reports = []
    assert start(worker, "count", steps=20).wait(Progress(lambda *report: reports.append(report))) == 20
    assert len(reports) > 1
    assert reports == sorted(reports)
    assert reports[-1] == (0.95, "Step 19")


def test_an_input_error_keeps_its_message_and_the_warm_process(worker):
    start(worker, "echo", value=1).wait()
    pid = worker.pid
    with pytest.raises(InputError, match=r"^scan\.nii: is truncated$"):
        start(worker, "refuse").wait()
    assert worker.pid == pid != os.getpid()


@pytest.mark.parametrize(
    ("task", "message", "details"),
    [
        ("divide", "ZeroDivisionError", "in divide"),
        ("exhaust_memory", "not enough memory", "MemoryError"),
        ("crash", "ended unexpectedly", "in crash"),
    ],
)
def test_a_failure_costs_only_its_own_job(worker, task, message, details):
    with pytest.raises(WorkerError, match=message) as caught:
        start(worker, task).wait()
    assert details in caught.value.details
    assert start(worker, "echo", value=1).wait() == 1


def test_cancel_leaves_no_stale_reply_for_the_next_job(worker):
    job = start(worker, "count", steps=100_000)
    with pytest.raises(Cancelled):
        job.wait(Progress(cancelled=lambda: job.fraction > 0))
    assert start(worker, "count", steps=3).wait() == 3


@posix_only
def test_cancel_kills_a_worker_that_is_stuck_in_native_code(worker):
    job = start(worker, "hold_the_gil")
    advance_until_started(job)
    pid = worker.pid
    job.cancel()
    with pytest.raises(Cancelled):
        job.wait()
    assert has_ended(pid)
    assert start(worker, "echo", value=1).wait() == 1


def test_a_superseded_job_that_is_slow_to_stop_keeps_the_worker_warm(worker):
    job = start(worker, "sleep", seconds=0.8)
    advance_until_started(job)
    pid = worker.pid
    job.supersede()
    with pytest.raises(Superseded):
        job.wait()
    assert (start(worker, "echo", value=1).wait(), worker.pid) == (1, pid)


@posix_only
def test_a_worker_that_died_while_idle_is_replaced(worker):
    start(worker, "echo", value=1).wait()
    os.kill(worker.pid, signal.SIGKILL)
    assert has_ended(worker.pid)
    assert start(worker, "echo", value=2).wait() == 2


def test_a_blocking_call_waits_its_turn_behind_a_running_job(worker):
    first = start(worker, "count", steps=10)
    advance_until_started(first)
    assert start(worker, "echo", value="second").wait() == "second"
    assert first.result() == 10


@pytest.mark.parametrize("remove", [lambda scene, node: scene.RemoveNode(node), lambda scene, node: scene.Clear(False)])
def test_a_job_stops_when_its_input_leaves_the_scene(worker, scene, remove):
    node = add_volume(scene, np.zeros((2, 2, 2)))
    job = start(worker, "count", needs=[node], steps=100_000)
    advance_until_started(job)
    remove(scene, node)
    with pytest.raises(Cancelled, match="scan was removed"):
        job.wait()


@posix_only
def test_a_busy_worker_ends_when_its_parent_is_killed():
    script = """
import os
from mrml.test_worker import Worker, advance_until_started, start
worker = Worker()
job = start(worker, "sleep")
advance_until_started(job)
print(worker.pid, flush=True)
os.kill(os.getpid(), 9)
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    parent = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=False)
    assert has_ended(int(parent.stdout))


def test_packages_in_the_workers_own_folder_come_first(tmp_path):
    (tmp_path / "pytest.py").touch()
    worker = Worker([tmp_path])
    assert Path(run(worker.call("mrml.worker_tasks:locate", module="pytest"))).parent == tmp_path
    worker.stop()


def test_a_worker_that_is_stopped_leaves_no_temporary_file(worker):
    file = start(worker, "leave_a_temporary_file").wait()
    assert file.exists()
    worker.stop()
    assert not file.parent.exists()
