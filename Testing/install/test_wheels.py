"""Whether set-up can succeed in each supported Slicer, found by letting pip choose the wheels for it."""

import json
import shlex
import subprocess
import sys

import pytest
from packaging.specifiers import SpecifierSet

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


def assert_resolves(version, system, folder, *source):
    slicers_numpy, accepted = NUMPY[version]
    pip(
        *("install", "--dry-run", "--target", "unused", "--report", "report.json", "--only-binary", ":all:", *source),
        *("--python-version", PYTHON, *(f"--platform={name}" for name in installation.WHEEL_PLATFORMS[system])),
        *installation.requirements(slicers_numpy),
        cwd=folder,
    )
    report = json.loads((folder / "report.json").read_text("utf-8"))
    chosen = {item["metadata"]["name"]: item["metadata"]["version"] for item in report["install"]}
    assert set(chosen) == {"numba", "llvmlite", "numpy"}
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
    assert command in (ROOT / "docs" / "installing.md").read_text("utf-8")
    pip(*shlex.split(command)[1:], cwd=tmp_path)
    for version in SLICER_VERSIONS:
        assert_resolves(version, system, tmp_path, "--isolated", "--no-index", "--find-links", "wheels")
