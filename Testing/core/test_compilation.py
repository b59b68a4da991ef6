"""The one-time compilation."""

import os
import subprocess
import sys

from core import phantoms


def test_compilation_is_announced_once_and_covers_every_job(tmp_path):
    def demo():
        environment = os.environ | {"PRIORSEG_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-m", "priorseg", "demo"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stderr

    assert "compiling" in demo()
    compiled = phantoms.contents(tmp_path / "cache")
    assert any(path.suffix == ".nbc" for path in compiled)
    assert demo() == ""
    assert phantoms.contents(tmp_path / "cache") == compiled
