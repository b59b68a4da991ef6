"""Every public name is documented as scikit-image does it, and its examples run on the files of the recipes."""

import doctest
import inspect
import re
import shutil
from importlib import import_module

import pytest

import priorseg
from core.recipe_files import write_recipe_files
from priorseg.cli import main
from priorseg.methods import METHODS

_PACKAGES = ["atlas_em", "cohort", "consensus", "evaluation", "filters", "fusion", "intensity", "intensity.lcg"]
_PACKAGES += ["completion", "io", "library", "mrf", "registration", "review", "shape", "validation"]
_WRAPPERS = {"run_clean", "run_denoise", "run_grey_morphology", "run_atlas_em"}  # of the function without run_


def _public():
    found = {"priorseg": priorseg}
    for package in (priorseg, *(import_module(f"priorseg.{name}") for name in _PACKAGES)):
        for name in package.__all__:
            if inspect.isfunction(value := getattr(package, name)) or inspect.isclass(value):
                found[f"{value.__module__}.{name}"] = value
    return found


PUBLIC = _public()
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value) and ".run_" not in name]


def section(value, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", inspect.getdoc(value) or "", re.M | re.S)
    return found[1] if found else ""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = write_recipe_files(tmp_path_factory.mktemp("examples"))
    assert main(["shape", "train", str(folder / "cases"), "--labels", "2", "-o", str(folder / "model.npz")]) == 0
    return folder


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_describes_each_parameter_its_result_and_its_use(name):
    function = PUBLIC[name]
    signature = inspect.signature(function)
    headings = re.findall(r"^\S[^:\n]*", section(function, "Parameters"), re.M)
    assert {word for line in headings for word in re.findall(r"\w+", line)} == set(signature.parameters)
    assert bool(section(function, "Returns") or section(function, "Yields")) == (signature.return_annotation != "None")
    assert ">>>" in section(function, "Examples")


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_method_names_its_paper(method):
    function = method.function()
    if function.__name__ in _WRAPPERS:
        function = function.__globals__[function.__name__.removeprefix("run_")]
    assert re.search(r"\b(19|20)\d\d\b", section(function, "References"))


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")])
def test_example(name, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    report = []
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(
        example, out=report.append
    )
    assert not outcome.failed, "".join(report)
