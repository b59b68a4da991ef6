"""Many scans in one run: the table, bad scans, resuming, and a real Dask cluster on this machine."""

import csv
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from core import manual, phantoms
from core.phantoms import array, labels_of, middle_slice
from priorseg.cli import main
from priorseg.cohort import segment_folder
from priorseg.errors import Cancelled, InputError
from priorseg.io import read_segmentation, write_image, write_segmentation
from priorseg.io.staging import staging_folder
from priorseg.library import open_library
from priorseg.progress import Progress
from priorseg.segments.segmentation import Segment, Segmentation


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    cases = [middle_slice(case) for case in phantoms.atlases()[:3]]
    named = (Segment(1, "=Ventricle"), *cases[0].segmentation.segments[1:])
    cases = [phantoms.Case(c.name, c.image, Segmentation(c.segmentation.layers, named)) for c in cases]
    return phantoms.write_folder(tmp_path_factory.mktemp("library"), cases)


def write_scans(folder, count):
    for number in range(count):
        write_image(middle_slice(phantoms.scan()).image, folder / f"scan{number:03d}.nii.gz")
    return folder


def segment(scans, library, output, *more):
    return main(list(map(str, ["segment", scans, "--library", library, "-o", output, *more])))


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def statuses(folder):
    return {row["scan"][-14:-7]: row["status"] for row in table(folder / "volumes.csv")}


def test_bad_scans_are_reported_and_the_rest_go_on(library, tmp_path, capsys):
    scans, out = write_scans(tmp_path / "scans", 4), tmp_path / "out"
    (scans / "scan001.nii.gz").write_bytes(b"cut")
    write_image(
        phantoms.with_voxels(
            middle_slice(phantoms.scan()).image, lambda voxels: np.random.default_rng(0).permuted(voxels)
        ),
        scans / "scan002.nii.gz",
    )
    assert segment(scans, library, out) == 1
    assert statuses(out) == {"scan000": "ok", "scan001": "error", "scan002": "failed", "scan003": "ok"}
    rows, voxels = table(out / "volumes.csv"), array(read_segmentation(out / "scan000.nii.gz").layers[0])
    assert [row["structure"] for row in rows[:3]] == ["'=Ventricle", "Right nucleus", "Left nucleus"]
    assert [float(row["size"]) for row in rows[:3]] == pytest.approx(np.bincount(voxels.ravel())[1:] * 1.5**2)
    assert 0.5 < float(rows[1]["reliability"]) < 1
    assert "scan001" in rows[3]["message"]
    assert {row["reliability"] for row in rows if row["status"] == "failed"} == {"0"}

    (scans / "scan001.nii.gz").unlink()
    capsys.readouterr()
    assert segment(scans, library, out, "--resume") == 3
    assert "scan002.nii.gz: FAILED" in capsys.readouterr().err


def test_resuming_keeps_corrections_and_refuses_other_settings(library, tmp_path, capsys):
    scans, out = write_scans(tmp_path / "scans", 2), tmp_path / "out"
    assert segment(scans, library, out) == 0
    first = table(out / "volumes.csv")
    corrected = labels_of(middle_slice(phantoms.scan())) > 0
    write_segmentation(Segmentation((corrected,), (Segment(1),)), out / "scan001.nii.gz")
    before = phantoms.contents(out)
    assert segment(scans, library, out, "--resume", "--method", "vote") == 1
    assert "other settings" in capsys.readouterr().err
    assert phantoms.contents(out) == before

    assert segment(write_scans(scans, 3), library, out, "--resume") == 0
    rows = table(out / "volumes.csv")
    assert rows[:3] == first[:3]
    assert (float(rows[3]["size"]), rows[3]["reliability"]) == (
        pytest.approx(array(corrected).sum() * 1.5**2),
        "",
    )
    assert segment(scans / "scan001.nii.gz", library, out, "--overwrite") == 0
    assert table(out / "volumes.csv")[:6] == first
    assert len(statuses(out)) == 3


def test_a_killed_run_leaves_whole_results_and_resumes(library, tmp_path):
    scans, out = write_scans(tmp_path / "scans", 40), tmp_path / "out"
    command = [sys.executable, "-m", "priorseg", "segment", scans, "--library", library, "-o", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.readline()
        process.kill()
    done = {path: path.stat().st_mtime_ns for path in out.glob("*.nii.gz")}
    assert 2 <= len(done) < 40
    assert len({array(read_segmentation(path).layers[0]).tobytes() for path in done}) == 1
    with staging_folder(out / "scan039.nii.gz") as unfinished:
        pass
    unfinished.mkdir()  # as a worker on another machine leaves it
    (unfinished / ".part.nii.gz").write_bytes(b"half")
    assert not list(out.glob("*.part*"))
    assert segment(scans, library, out, "--resume") == 0
    assert sum(path.stat().st_mtime_ns == time for path, time in done.items()) >= len(done) - 1
    assert list(statuses(out).values()) == ["ok"] * 40
    assert not list(out.glob(".priorseg-*"))


@pytest.mark.parametrize("command", ["asm", "levelset", "atlas-em"])
def test_the_other_commands_make_a_table_and_resume(command, tmp_path, capsys, request):
    released = request.path.parent / "released"
    source = ["--atlas", released / "atlas-1"] if command == "atlas-em" else ["--model", released / "shape-model-1.npz"]
    arguments = list(map(str, [command, write_scans(tmp_path / "scans", 2), *source, "-o", tmp_path / "out"]))
    assert main([*arguments, "--csv", str(tmp_path / "all.csv")]) == 0
    rows = [row for row in table(tmp_path / "all.csv") if row["structure"] == "Right nucleus"]
    assert [float(row["size"]) for row in rows] == pytest.approx([73 * 1.5**2] * 2, rel=0.15)
    assert [row["reliability"] for row in rows] == ["", ""]
    assert main([*arguments, "--resume"]) == 0
    assert capsys.readouterr().out.count("kept from an earlier run") == 2


def test_a_folder_is_segmented_from_python_and_cancelling_keeps_the_table(library, tmp_path):
    scans, out, cases = write_scans(tmp_path / "scans", 3), tmp_path / "out.v2", open_library(library)
    with pytest.raises(Cancelled):
        segment_folder(scans, cases, out, progress=Progress(cancelled=(out / "scan000.seg.nrrd").exists))
    assert statuses(out) == {"scan000": "ok"}
    assert [record.resumed for record in segment_folder(scans, cases, out, resume=True)] == [True, False, False]
    with pytest.raises(InputError, match="lies in the input folder"):
        segment_folder(scans, cases, scans / "results")
    with pytest.raises(InputError, match="holds no scans"):
        segment_folder(tmp_path / "out.v2" / ".priorseg", cases, tmp_path / "other")


def test_a_cluster_finishes_after_a_worker_is_killed(library, tmp_path, monkeypatch):
    from distributed import Client, LocalCluster

    scans, out = write_scans(tmp_path / "scans", 30), tmp_path / "out"
    (scans / "scan007.nii.gz").write_bytes(b"cut")
    assert segment(scans / "scan000.nii.gz", library, tmp_path / "alone.nii.gz") == 0
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False) as client:
        pids, left = client.run(os.getpid), []

        def kill_a_busy_worker():
            while len(list(out.glob("*.nii.gz"))) < 2:
                time.sleep(0.01)
            busy = max(pids, key=lambda address: len(cluster.scheduler.workers[address].processing))
            left.append(len(cluster.scheduler.workers[busy].processing))
            os.kill(pids[busy], signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

        killer = threading.Thread(target=kill_a_busy_worker, daemon=True)
        killer.start()
        monkeypatch.chdir(tmp_path)
        assert segment("scans", library, "out", "--scheduler", cluster.scheduler_address) == 1
        killer.join()
        address = cluster.scheduler_address
    assert left[0] > 0
    assert statuses(out) == {f"scan{number:03d}": "error" if number == 7 else "ok" for number in range(30)}
    expected = array(read_segmentation(tmp_path / "alone.nii.gz").layers[0])
    assert all(np.array_equal(array(read_segmentation(path).layers[0]), expected) for path in out.glob("*.nii.gz"))
    assert not list(out.glob(".priorseg-*"))

    shutil.rmtree(out)
    monkeypatch.setattr("priorseg.cohort.cluster._CONNECT_SECONDS", 0.2)
    assert segment(scans, library, out, "--scheduler", address) == 1
    assert not out.exists()


def test_a_cluster_without_workers_and_a_lost_scheduler_are_one_line_each(library, tmp_path):
    scans, file = write_scans(tmp_path / "scans", 2), tmp_path / "scheduler.json"
    start = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1", "--port", "0"]
    start += ["--scheduler-file", file, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "priorseg", "segment", scans, "--library", library, "-o", tmp_path / "out"]
    with subprocess.Popen(start, stderr=subprocess.DEVNULL) as scheduler:
        try:
            while scheduler.poll() is None and not (file.exists() and file.stat().st_size):
                time.sleep(0.05)
            with subprocess.Popen([*command, "--scheduler", file], stderr=subprocess.PIPE, text=True) as process:
                first = process.stderr.readline()
                scheduler.kill()
                rest = process.stderr.read().splitlines()
        finally:
            scheduler.kill()
    assert "waiting for workers" in first
    assert process.returncode == 1
    assert ["lost the Dask scheduler" in line for line in rest] == [True], rest


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("openssl"), reason="needs what a SLURM node has")
def test_the_manuals_slurm_job_runs_with_a_stand_in_for_srun(library, tmp_path):
    (script,) = [block.text for block in manual.blocks() if "#SBATCH" in block.text]
    stand_ins = (
        'srun() { [ "$1 $2" = "-c 2" ] && shift 2 && exec "$@" --host 127.0.0.1; }; hostname() { echo 127.0.0.1; }\n'
    )
    write_scans(tmp_path / "scans", 2)
    shutil.copytree(library, tmp_path / "cases")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "SLURM_CPUS_PER_TASK": "2"}
    done = subprocess.run(
        ["bash", "-c", stand_ins + script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "tls://127.0.0.1" in done.stderr
    assert statuses(tmp_path / "results") == {"scan000": "ok", "scan001": "ok"}
    assert not list(tmp_path.glob(".dask-*"))
