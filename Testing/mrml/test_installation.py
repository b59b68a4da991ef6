"""Installing the worker's packages, with the real pip and without a network."""

import contextlib
import functools
import importlib.metadata
import os
import socket
import subprocess
import sys
import time
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from core.windows import deny_creating_in, hold_open
from mrml.scenes import run
from priorseg.errors import Cancelled, InputError
from priorseg.io import outputs
from priorseg.progress import SILENT, Progress
from priorseg_slicer import engine, installation
from priorseg_slicer.jobs import Job, Pause, SetupNeeded, WorkerError
from priorseg_slicer.worker.client import Worker
from priorseg_slicer.worker_side.environment import FILE_PACKAGES

pytest.importorskip("pip")


def write_wheel(folder, name, version, source):
    """A small package in place of one whose contents the test does not need."""
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}_marker.py" if source is None else f"{name}/__init__.py", source or "")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def repack_installed_numba(folder):
    """The real numba, as a wheel. The worker takes llvmlite and numpy from this environment, which saves 200 MB."""
    numba = importlib.metadata.distribution("numba")
    write_wheel(folder, "numba", numba.version, None)
    with zipfile.ZipFile(next(folder.glob("numba-*.whl")), "a") as wheel:
        for file in numba.files:
            if file.parts[0] in ("numba", "numba.libs") and not {"__pycache__", "tests"} & set(file.parts):
                wheel.write(file.locate(), file.as_posix())


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """A private folder whose numba is damaged, and so hides the one of this environment."""
    monkeypatch.setenv("PRIORSEG_PACKAGES", str(tmp_path / "packages é"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    folder = installation.package_folder()
    folder.mkdir(parents=True)
    (folder / "numba.py").write_text("raise ImportError('damaged')")
    engine.shared_worker().stop()
    engine.shared_worker.cache_clear()
    yield folder
    engine.shared_worker().stop()
    engine.shared_worker.cache_clear()


@pytest.fixture
def wheels(tmp_path):
    folder = tmp_path / "my wheels"
    folder.mkdir()
    write_wheel(folder, "numpy", "2.0.0", None)
    for name, minimum, _ in FILE_PACKAGES:
        write_wheel(folder, name, minimum, None)
    return folder


def contents(packages):
    return sorted(path.name for path in packages.parent.rglob("*") if "__pycache__" not in path.parts)


def test_nothing_is_installed_without_consent(packages):
    before = contents(packages)
    with pytest.raises(SetupNeeded, match=r"damaged.*install_numba\(\)"):
        run(engine.prepare(SILENT))
    assert contents(packages) == before


def test_an_old_numba_is_not_suitable(packages):
    (packages / "numba.py").write_text("__version__ = '0.61.2'")
    with pytest.raises(SetupNeeded, match=r"0\.61\.2 is older"):
        run(engine.prepare(SILENT))


def test_a_sound_numba_beside_an_old_pydicom_needs_set_up(packages):
    (packages / "numba.py").unlink()
    (info := packages / "pydicom-2.4.4.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: pydicom\nVersion: 2.4.4\n")
    with pytest.raises(SetupNeeded, match=r"pydicom 2\.4\.4 is older"):
        run(engine.prepare(SILENT))


def test_a_folder_of_wheels_from_before_an_update_is_told_what_it_lacks(packages, wheels):
    write_wheel(wheels, "numba", "0.70.0", "")
    next(wheels.glob("nibabel-*")).unlink()
    with pytest.raises(WorkerError, match=r"pip download.*No matching distribution found for nibabel"):
        engine.install_numba(wheels)


def test_a_folder_of_wheels_replaces_a_damaged_installation(packages, wheels, monkeypatch):
    monkeypatch.setenv("PIP_REQUIRE_VIRTUALENV", "1")
    monkeypatch.setenv("PIP_PREFIX", str(wheels))
    repack_installed_numba(wheels)
    engine.install_numba(wheels)
    assert packages in Path(run(engine.shared_worker().call("mrml.worker_tasks:locate", module="numba"))).parents
    assert run(engine.shared_worker().call("priorseg_slicer.worker_side.environment:package_problem")) is None
    assert list(packages.parent.iterdir()) == [packages]
    assert str(packages) not in sys.path


@pytest.mark.parametrize(
    ("version", "error", "message"),
    [
        (None, InputError, "holds no numba wheel.*pip download"),
        ("0.50.0", WorkerError, "needs wheels of all the packages.*pip download.*No matching distribution"),
        ("0.70.0", WorkerError, "do not work in this Slicer: wrong processor"),
    ],
)
def test_a_failed_installation_changes_nothing(packages, wheels, version, error, message):
    if version is not None:
        write_wheel(wheels, "numba", version, "raise ImportError('wrong processor')")
    before = contents(packages)
    with pytest.raises(error, match=message):
        engine.install_numba(wheels)
    assert contents(packages) == before


def test_pytorch_goes_into_a_folder_of_its_own_but_only_if_it_computes(packages, wheels):
    (packages / "numba.py").unlink()
    before = contents(packages)
    with pytest.raises(InputError, match=r"holds no torch wheel.*pip download"):
        engine.install_pytorch(wheels)
    write_wheel(wheels, "torch", "2.3.0", "raise OSError('a library is missing')")
    with pytest.raises(WorkerError, match="do not work in this Slicer: a library is missing"):
        engine.install_pytorch(wheels)
    assert contents(packages) == before

    write_wheel(wheels, "torch", "2.4.0", "from numpy import ones")
    engine.install_pytorch(wheels)
    assert run(engine.find_pytorch(SILENT))
    found = Path(run(engine.shared_worker().call("mrml.worker_tasks:locate", module="torch")))
    assert installation.pytorch_folder() in found.parents


def test_an_interrupted_installation_changes_nothing(packages, wheels):
    repack_installed_numba(wheels)
    before = contents(packages)
    job = Job(functools.partial(engine.install_steps, wheels))
    with pytest.raises(Cancelled, match=r"nothing was installed\. Press Apply"):
        job.wait(Progress(cancelled=lambda: job.message.startswith(("Installing collected", "Checking"))))
    assert contents(packages) == before


def test_without_a_network_the_message_offers_the_folder_of_wheels(packages, monkeypatch):
    before = contents(packages)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/simple")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
        with pytest.raises(WorkerError, match=r"Check the network.*folder of wheels.*index did not answer"):
            engine.install_numba()
    assert contents(packages) == before


def test_a_folder_that_cannot_be_made_is_named(packages, wheels, monkeypatch):
    write_wheel(wheels, "numba", "0.70.0", "")
    monkeypatch.setenv("PRIORSEG_PACKAGES", str(packages / "numba.py"))
    with pytest.raises(WorkerError, match=r"could not be installed in .*numba\.py"):
        engine.install_numba(wheels)


def test_running_out_of_room_is_not_blamed_on_the_wheels(packages, wheels):
    resource = pytest.importorskip("resource")
    write_wheel(wheels, "numba", "0.70.0", "#" * 20_000_000)
    before, limits = contents(packages), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
    try:
        with pytest.raises(WorkerError, match=r"could not be installed in .*File too large"):
            engine.install_numba(wheels)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(packages) == before


def test_what_a_crash_left_behind_goes_but_not_what_another_slicer_is_preparing(packages):
    with installation.staging_beside(packages) as fresh:
        fresh.mkdir()
        crash = "with s.staging_folder(Path(sys.argv[1])): os._exit(0)"
        imports = "import os, sys, priorseg.io.staging as s; from pathlib import Path"
        subprocess.run([sys.executable, "-c", f"{imports}\n{crash}", packages], check=True)
        assert len(list(packages.parent.iterdir())) == 3
        engine.shared_worker.cache_clear()
        engine.shared_worker()
        assert set(packages.parent.iterdir()) == {packages, fresh.parent}


def test_a_folder_that_windows_closes_is_refused_at_the_first_try(packages, wheels, monkeypatch):
    """There `os.access` calls it writable, so `tempfile` would take each refusal for a name that is in use."""
    write_wheel(wheels, "numba", "0.70.0", "")
    refusals = deny_creating_in(monkeypatch, packages.parent)
    with pytest.raises(WorkerError, match=r"could not be installed in .*Access is denied"):
        engine.install_numba(wheels)
    assert len(refusals) == 1


def test_nothing_installed_was_made_in_a_private_folder(wheels, tmp_path, monkeypatch):
    """On Windows, what is made in a folder of mode 700 stays closed to other users, wherever it is moved."""
    write_wheel(wheels, "numba", "0.70.0", "")
    worker = Worker()
    with installation.staging_beside(tmp_path / "shared" / "packages") as fresh:
        try:
            private = run(worker.call("mrml.worker_tasks:files_made_privately", target=fresh, wheels=wheels))
        finally:
            worker.stop()
        assert private == {"numba": False}
        assert fresh.parent.stat().st_mode == fresh.parent.parent.stat().st_mode


@pytest.mark.parametrize("busy_tries", [2, 100])
def test_a_virus_scanner_delays_the_move_without_blocking_and_never_costs_the_old_folder(
    packages, monkeypatch, busy_tries
):
    hold_open(monkeypatch, packages.name, busy_tries)
    monkeypatch.setattr(outputs, "_RETRY_SECONDS", [0.02] * 3)
    monkeypatch.setattr(time, "sleep", pytest.fail)
    with installation.staging_beside(packages) as fresh, contextlib.suppress(PermissionError):
        (fresh / "numba").mkdir(parents=True)
        assert set(installation.move_into_place(fresh, packages)) == {Pause.WAITING}
    assert [path.name for path in packages.iterdir()] == ["numba" if busy_tries == 2 else "numba.py"]


def test_the_extension_asks_for_the_versions_that_the_package_does():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    *packages, _numpy = map(Requirement, installation.requirements())
    assert set(packages) <= set(map(Requirement, project["dependencies"]))
    assert list(installation.pytorch_packages().requirements) == project["optional-dependencies"]["learn"]
