"""Whether set-up in each supported Slicer, and the README's, can succeed, found by letting pip choose the wheels."""

import json
import shlex
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from app.application import WORKER_PACKAGES
from build_archive import ROOT, SLICER_VERSIONS
from priorseg_slicer import installation

PYTHON = "3.12"
# Each Slicer's own numpy, and the numpy that its scipy (1.13.1 and 1.17.1) accepts. SimpleITK accepts any.
NUMPY = {"5.10": ("2.0.2", ">=1.22.4,<2.3"), "5.12": ("2.4.6", ">=1.26.4,<2.7")}


def pip(*arguments, cwd):
    run = subprocess.run(
        [sys.executable, "-m", "pip", *arguments], cwd=cwd, capture_output=True, encoding="utf-8", check=False
    )
    assert run.returncode == 0, run.stderr


def chosen_versions(folder, *arguments):
    pip(
        *("install", "--dry-run", "--target", "unused", "--report", "report.json", "--only-binary", ":all:"),
        *arguments,
        cwd=folder,
    )
    report = json.loads((folder / "report.json").read_text("utf-8"))
    return {item["metadata"]["name"]: item["metadata"]["version"] for item in report["install"]}


def assert_resolves(version, system, folder, *source):
    slicers_numpy, accepted = NUMPY[version]
    platforms = [f"--platform={name}" for name in installation.WHEEL_PLATFORMS[system]]
    chosen = chosen_versions(
        folder, *source, "--python-version", PYTHON, *platforms, *installation.requirements(slicers_numpy)
    )
    names = {name.lower().replace("-", "_") for name in chosen}
    # pip judges markers by the Python that runs it, and nibabel needs one more package before 3.12.
    assert names - {"importlib_resources"} == {*WORKER_PACKAGES, "numpy"}
    assert chosen["numpy"] in SpecifierSet(accepted)


@pytest.mark.network
@pytest.mark.parametrize("system", installation.WHEEL_PLATFORMS)
@pytest.mark.parametrize("version", SLICER_VERSIONS)
def test_the_package_index_has_wheels(version, system, tmp_path):
    assert_resolves(version, system, tmp_path)


@pytest.mark.network
@pytest.mark.parametrize("system", installation.WHEEL_PLATFORMS)
def test_the_documented_command_fills_a_folder_that_suits_every_slicer(system, tmp_path):
    command = installation.download_command(system, PYTHON)
    assert command in (ROOT / "docs" / "getting-started" / "installing.md").read_text("utf-8")
    pip(*shlex.split(command)[1:], cwd=tmp_path)
    for version in SLICER_VERSIONS:
        # The download has chosen for Slicer's Python, and an older pip would now judge by its own.
        offline = ("--isolated", "--no-index", "--find-links", "wheels", "--ignore-requires-python")
        assert_resolves(version, system, tmp_path, *offline)


@pytest.mark.parametrize("system", installation.WHEEL_PLATFORMS)
def test_the_manual_has_the_command_for_pytorchs_wheels(system):
    command = installation.pytorch_packages(system, PYTHON).download_command
    assert command in (ROOT / "docs" / "getting-started" / "installing.md").read_text("utf-8")


@pytest.mark.network
def test_the_package_index_has_a_pytorch_for_intel_macs(tmp_path):
    platforms = [f"--platform={name}" for name in installation.WHEEL_PLATFORMS["darwin"]]
    wanted = installation.pip_arguments(installation.pytorch_packages("darwin"), None)
    assert chosen_versions(tmp_path, "--no-deps", "--python-version", PYTHON, *platforms, *wanted) == {"torch": "2.2.2"}


@pytest.mark.network
def test_the_readmes_installation_needs_no_compiler_on_an_intel_mac(tmp_path):
    """pip takes the newest numba, wheel or not. It would judge markers by this computer, so that is done here."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    there = {"sys_platform": "darwin", "platform_machine": "x86_64", "python_version": "3.13"}
    listed = map(Requirement, project["dependencies"] + project["optional-dependencies"]["test"])
    wanted = [f"{item.name}{item.specifier}" for item in listed if item.marker is None or item.marker.evaluate(there)]
    numba = [item for item in wanted if item.startswith("numba")]
    newest = chosen_versions(tmp_path, "--no-deps", "--python-version=3.13", *numba)["numba"]
    on_mac = chosen_versions(tmp_path, "--no-deps", "--python-version=3.13", "--platform=macosx_13_0_x86_64", *wanted)
    assert on_mac["numba"] == newest
