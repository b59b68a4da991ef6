"""Fixtures for every layer of tests."""

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public scans, which is not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public scans in ../shared/data")
    return folder
