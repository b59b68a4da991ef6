"""Loading and clearing out compiled code. `Testing/install` tests the compilation, on a fresh installation."""

import subprocess
import sys

from core.caches import compiled_folder, last_used
from priorseg.compilation import ensure_compiled, remove_unused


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


def test_a_job_loads_its_kernels_without_importing_the_compiler(tmp_path):
    ensure_compiled()
    script = "import sys, priorseg.cli; assert priorseg.cli.main(['demo']) == 0 == ('numba.np.linalg' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
