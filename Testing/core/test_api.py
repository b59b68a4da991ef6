"""The public names, the one result type, and the table of methods."""

import ast
import inspect
import pickle
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import priorseg
from core.manual import ROOT
from priorseg.assessment import Assessment
from priorseg.atlas_em import AtlasParameters
from priorseg.fusion import FusionParameters
from priorseg.intensity import KMeansParameters, MixtureParameters
from priorseg.methods import METHODS
from priorseg.result import Failure, FailureCode, Result
from priorseg.segments.segmentation import Segment, Segmentation

every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)


def block():
    labels = np.zeros((8, 8, 8), np.uint8)
    labels[2:6, 2:6, 2:6] = 1
    return Segmentation((sitk.GetImageFromArray(labels),), (Segment(1, "Block"),))


def test_completion_shows_the_public_names_and_nothing_else():
    assert {"segment", "read_image", "open_library", "fit_shape", "register"} < set(dir(priorseg))
    assert "fit_shape" in dir(priorseg.shape)
    assert "lazy" not in dir(priorseg)
    assert priorseg.segment is priorseg.library.segment
    assert all(getattr(priorseg, name) for name in dir(priorseg))
    with pytest.raises(AttributeError, match="segmnet"):
        priorseg.segmnet  # noqa: B018


def test_the_table_and_a_failure_import_nothing_heavy():
    code = f"import sys; sys.path = {sys.path!r}; import priorseg.methods, priorseg.result; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert "priorseg.fusion.parameters" in modules
    assert not {"numba", "SimpleITK", "scipy"} & set(modules)


@every_method
def test_a_row_says_what_its_function_takes(method):
    _subject, *arguments = inspect.signature(method.function()).parameters.values()
    by_name = {argument.name: argument for argument in arguments}
    assert arguments[-1].name == "progress"
    assert arguments[-1].kind is inspect.Parameter.KEYWORD_ONLY
    assert method.parameters.__name__ in by_name["parameters"].annotation
    for declared in method.inputs:
        assert (by_name[declared.name].default is inspect.Parameter.empty) == declared.required


@every_method
def test_a_row_names_only_parameters_that_exist(method):
    declarations = method.parameters.declarations()
    assert {*method.main, *method.parameters().applies()} <= set(declarations)
    for name, value in (output.switch for output in method.maps if output.switch):
        assert declarations[name].check(value) != declarations[name].default


def test_no_class_name_is_defined_twice():
    folders = "PriorSegCore", "MultiAtlasFusion", "MRFSegment", "ShapePriorSeg"
    trees = [ast.parse(path.read_bytes()) for folder in folders for path in (ROOT / folder).rglob("[!.]*.py")]
    names = Counter(node.name.lstrip("_") for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert "Result" in names
    assert [name for name, count in names.items() if count > 1] == []


def test_a_result_travels_whole_with_its_own_figures_and_its_code():
    failure = Failure(FailureCode.WRONG_SIDE, "this is the left")
    result = pickle.loads(pickle.dumps(Result(block(), failure=failure, maps={"field": None}, figures={"energy": 2.5})))
    assert (result.failure, result.failure.code) == ("this is the left", "wrong-side")
    assert (result.energy, result.field) == (2.5, None)
    assert {"energy", "field", "segmentation"} < set(dir(result))
    with pytest.raises(AttributeError, match="has no 'means'"):
        result.means  # noqa: B018


def test_reliability_is_the_methods_own_or_else_from_the_confidence_and_0_after_a_failure():
    (segment,) = block().segments
    confidence = np.where(sitk.GetArrayFromImage(block().layers[0]), 0.75, 1).astype(np.float32)
    result = Result(block(), confidence=sitk.GetImageFromArray(confidence))
    assert result.reliability == {segment: pytest.approx(2 * 0.75 / (2 * 0.75 + 0.25))}
    own = replace(result, assessed={segment: Assessment(0.5)})
    assert own.reliability == {segment: 0.5}
    assert replace(own, failure=Failure(FailureCode.EMPTY, "nothing")).reliability == {segment: 0}
    assert Result(block()).reliability == {}


@pytest.mark.parametrize(
    ("kind", "name", "given", "kept"),
    [
        (FusionParameters, "structures", ["Liver, left lobe", 3], ("Liver, left lobe", "3")),
        (FusionParameters, "structures", " Liver, Cord=Myelon,", ("Liver", "Cord=Myelon")),
        (AtlasParameters, "means", [40, None, 700, None], ((40,), (), (700,))),
        (AtlasParameters, "means", "40/90,,700/20", ((40, 90), (), (700, 20))),
        (AtlasParameters, "deviations", np.array([[1, 2], [3, 4]]), ((1, 2), (3, 4))),
    ],
)
def test_a_list_is_given_as_one_or_as_text(kind, name, given, kept):
    parameters = kind(**{name: given})
    assert getattr(parameters, name) == kept
    assert hash(replace(parameters)) == hash(parameters)


@pytest.mark.parametrize(
    "make",
    [
        lambda: MixtureParameters(bias_field="off"),
        lambda: KMeansParameters(seed=True),
        lambda: FusionParameters(structures=3),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(make):
    with pytest.raises(priorseg.InputError, match="must be"):
        make()
