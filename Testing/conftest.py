"""Fixtures for every layer of tests."""

import os
from pathlib import Path

import pytest

# Before numpy is imported. The linear algebra library's threads would only spin, on cores that other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["PRIORSEG_LEARNING_MINUTES"] = "0.02"  # where PyTorch is installed, a build trains for a second

_PRIVILEGE_NOT_HELD = 1314


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Compile once, before any worker starts, so that no test's outcome depends on whether it comes first."""
    if not session.config.option.collectonly:
        from priorseg.runtime.compilation import ensure_compiled

        ensure_compiled()


@pytest.fixture(scope="session", autouse=True)
def utf8_paths():
    """Tests also call SimpleITK themselves, perhaps before the product has."""
    from priorseg.io.itk_files import use_utf8_paths

    use_utf8_paths()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except OSError as error:
        if getattr(error, "winerror", None) == _PRIVILEGE_NOT_HELD:
            pytest.skip("needs symbolic links, which Windows allows only in Developer Mode")
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session")
def data():
    """The folder of public scans, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public scans in ../shared/data")
    return folder


@pytest.fixture
def set_threads():
    """`threads.set_threads`, with the default restored after the test."""
    from priorseg.runtime import resources, threads

    yield threads.set_threads
    threads.set_threads(min(resources.usable_cores(), threads.MAX_THREADS))
