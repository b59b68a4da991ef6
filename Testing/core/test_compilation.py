"""The one-time compilation."""

import os
import subprocess
import sys
import time

from core import phantoms
from priorseg.compilation import remove_unused


def last_used(folder, days_ago):
    os.utime(folder, (time.time() - days_ago * 24 * 3600,) * 2)
    return folder


def compiled_folder(folder, days_ago, *more_files):
    (folder / "mrf_0f").mkdir(parents=True)
    for name in (
        "complete",
        "mrf_0f/flow_kernels.push-9.py312.nbi",
        "mrf_0f/flow_kernels.push-9.py312.1.nbc",
        *more_files,
    ):
        (folder / name).touch()
    return last_used(folder, days_ago)


def test_compilation_is_announced_once_and_covers_every_job(tmp_path):
    def demo():
        environment = os.environ | {"PRIORSEG_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-m", "priorseg", "demo"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stderr

    abandoned = compiled_folder(tmp_path / "cache" / ("a" * 16), 31)
    assert "compiling" in demo()
    assert not abandoned.exists()
    compiled = phantoms.contents(tmp_path / "cache")
    assert any(path.suffix == ".nbc" for path in compiled)

    # Running the code keeps it, however long ago it was compiled.
    for folder in (tmp_path / "cache").iterdir():
        last_used(folder, 400)
    assert demo() == ""
    remove_unused(tmp_path / "cache")
    assert phantoms.contents(tmp_path / "cache") == compiled


def test_only_compiled_code_that_has_long_been_unused_is_removed(tmp_path):
    compiled_folder(tmp_path / ("a" * 16), 31)
    kept = [
        compiled_folder(tmp_path / ("b" * 16), 29),
        compiled_folder(tmp_path / ("c" * 16), 31, "mrf_0f/notes.txt"),
        compiled_folder(tmp_path / "my kernels", 31),
        tmp_path / ("d" * 16),
        tmp_path / ("e" * 16),
    ]
    kept[3].symlink_to(kept[2])
    kept[4].touch()
    last_used(kept[4], 31)
    remove_unused(tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted(kept)
    assert all((folder / "complete").exists() for folder in kept[:4])
