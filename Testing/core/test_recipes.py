"""The manual's Python recipes run as they are written. Those for Slicer's console run in `app/test_application.py`."""

import shutil

import pytest

from core import manual
from core.recipe_files import write_recipe_files
from priorseg.cli import main


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = write_recipe_files(tmp_path_factory.mktemp("recipes"))
    assert main(["shape", "train", str(folder / "cases"), "--labels", "2", "-o", str(folder / "model.npz")]) == 0
    return folder


@pytest.mark.parametrize("recipe", manual.recipes(in_slicer=False), ids=str)
def test_recipe(recipe, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    manual.run_recipe(recipe.source, recipe.page)
