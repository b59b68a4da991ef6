"""The modules in the real application. One Slicer serves all tests but two. The steps are in the scenario files."""

import ast
import os
import shutil
from pathlib import Path

import pytest

from app.application import Application, profile_environment
from core import manual
from core.recipe_files import write_recipe_files
from mrml.command_line import assert_same_as_command_line
from mrml.decathlon import checksum, make_archive, serving
from mrml.phantom_files import write_phantoms
from mrml.processes import has_ended

pytestmark = pytest.mark.skipif(
    not (shutil.which("Slicer") and shutil.which("xvfb-run")), reason="needs Slicer and xvfb-run on PATH"
)


def checks(module):
    """The tests in a file that only Slicer can import."""
    body = ast.parse(Path(__file__).with_name(f"{module}.py").read_text("utf-8")).body
    return [node.name for node in body if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("phantoms é"))


@pytest.fixture(scope="module")
def ready(tmp_path_factory):
    application = Application(tmp_path_factory.mktemp("slicer"))
    application.provide_numba()
    yield application
    application.kill()


def test_start_quit_during_a_job_and_restart(ready, files, tmp_path):
    """Slicer starts with no worker and nothing heavy, quits cleanly with its worker, and remembers the library."""
    first = Application(tmp_path, PRIORSEG_PACKAGES=profile_environment(ready.folder)["PRIORSEG_PACKAGES"])
    try:
        first.call("app.scenarios:start_up")
        pid = first.call("app.scenarios:leave_a_job_running", files / "scan.nrrd", files / "library")
        before = len(first.output())
        assert first.quit() == 0
        assert has_ended(pid)
        assert "Traceback" not in first.output()[before:]
    finally:
        first.kill()
    restarted = Application(tmp_path)
    try:
        assert restarted.call("app.driving:library_at_start") == str(files / "library")
    finally:
        restarted.kill()


def test_quitting_saves_the_open_result_and_the_review_goes_on_after_a_restart(ready, files, tmp_path):
    packages = profile_environment(ready.folder)["PRIORSEG_PACKAGES"]
    first = Application(tmp_path, PRIORSEG_PACKAGES=packages)
    try:
        size = first.call(
            "app.path_scenarios:leave_a_correction_unsaved", files / "scan.nrrd", files / "library", tmp_path
        )
        assert first.quit() == 0
    finally:
        first.kill()
    restarted = Application(tmp_path, PRIORSEG_PACKAGES=packages)
    try:
        assert restarted.call("app.path_scenarios:continue_the_review") == ["b", pytest.approx(size)]
    finally:
        restarted.kill()


@pytest.mark.parametrize("scenario", checks("scenarios"))
def test_scenario(ready, files, scenario):
    ready.call(f"app.scenarios:{scenario}", files / "scan.nrrd", files / "library")


@pytest.mark.parametrize("scenario", checks("task_scenarios"))
def test_fusion_tasks(ready, files, scenario):
    ready.call(f"app.task_scenarios:{scenario}", files / "scan.nrrd", files / "library")


@pytest.mark.parametrize("scenario", checks("loop_scenarios"))
def test_library_loop(ready, files, scenario):
    ready.call(f"app.loop_scenarios:{scenario}", files / "scan.nrrd", files / "library")


@pytest.mark.parametrize("scenario", checks("path_scenarios"))
def test_path_and_worklist(ready, files, scenario):
    ready.call(f"app.path_scenarios:{scenario}", files / "scan.nrrd", files / "library")


@pytest.mark.parametrize("scenario", checks("structure_scenarios"))
def test_library_structures(ready, files, scenario):
    ready.call(f"app.structure_scenarios:{scenario}", files / "scan.nrrd", files / "library")


@pytest.mark.parametrize("scenario", checks("cohort_scenarios"))
def test_folders_and_validation(ready, files, scenario):
    ready.call(f"app.cohort_scenarios:{scenario}", files / "scan.nrrd", files / "library")


@pytest.mark.parametrize("scenario", checks("mrf_scenarios"))
def test_mrf_segment(ready, files, scenario):
    ready.call(f"app.mrf_scenarios:{scenario}", files / "scan.nrrd")


@pytest.mark.parametrize("scenario", checks("effect_scenarios"))
def test_graph_cut_effect(ready, scenario):
    ready.call(f"app.effect_scenarios:{scenario}")


@pytest.mark.parametrize("scenario", checks("completion_scenarios"))
def test_complete_from_slices_effect(ready, scenario):
    ready.call(f"app.completion_scenarios:{scenario}")


@pytest.mark.parametrize("scenario", checks("correction_scenarios"))
def test_correct_in_3d(ready, scenario):
    ready.call(f"app.correction_scenarios:{scenario}")


@pytest.fixture(scope="module")
def shape_model(ready, files):
    ready.call("app.shape_scenarios:train_and_inspect", files / "library", files / "nucleus é.npz")
    return files / "nucleus é.npz"


@pytest.mark.parametrize("scenario", checks("shape_scenarios"))
def test_shape_prior_seg(ready, files, shape_model, scenario):
    ready.call(f"app.shape_scenarios:{scenario}", files / "scan.nrrd", shape_model)


@pytest.mark.parametrize("scenario", checks("habit_scenarios"))
@pytest.mark.parametrize("module", ["MultiAtlasFusion", "MRFSegment", "ShapePriorSeg"])
def test_every_module(ready, module, scenario):
    ready.call(f"app.habit_scenarios:{scenario}", module)


@pytest.mark.parametrize("scenario", checks("review_scenarios"))
def test_review_and_targets(ready, files, scenario):
    ready.call(f"app.review_scenarios:{scenario}", files / "scan.nrrd", files / "library")


@pytest.mark.parametrize("scenario", checks("review_tool_scenarios"))
def test_correcting_in_the_review(ready, scenario):
    ready.call(f"app.review_tool_scenarios:{scenario}")


@pytest.mark.parametrize("recipe", manual.recipes(in_slicer=True), ids=str)
def test_console_recipe(ready, tmp_path, recipe):
    ready.call("app.recipe_scenarios:run", recipe.source, recipe.page, write_recipe_files(tmp_path))


def test_a_real_hippocampus_gets_the_labels_of_the_command_line(ready, data, tmp_path):
    scan, library = data / "hippocampus/test/images/hippocampus_003.nii.gz", data / "hippocampus/library-20"
    ready.call("app.scenarios:segment_and_save", scan, library, tmp_path / "result.seg.nrrd")
    assert_same_as_command_line(tmp_path / "result.seg.nrrd", scan, library)


def test_sample_data_gives_a_library_and_a_scan_that_need_only_apply(ready, tmp_path):
    archive = make_archive(tmp_path)
    with serving(archive) as (address, _):
        names = ready.call("app.sample_scenarios:download_and_segment", address, checksum(archive))
    assert names == ["Anterior", "Posterior", "Third"]


def test_pytorch_is_asked_for_once(ready, files):
    if ready.call("app.learning_scenarios:has_pytorch"):
        pytest.skip("this Slicer has PyTorch")
    ready.call("app.learning_scenarios:refuse_pytorch", files / "scan.nrrd", files / "library")


@pytest.fixture(scope="module")
def with_pytorch(ready, files):
    """It stays installed, so its tests come last."""
    if not ready.call("app.learning_scenarios:has_pytorch"):
        if not (wheels := os.environ.get("PRIORSEG_PYTORCH_WHEELS")):
            pytest.skip("needs PyTorch in Slicer, or its wheels in the folder PRIORSEG_PYTORCH_WHEELS")
        ready.call("app.learning_scenarios:install_pytorch_offline", files / "scan.nrrd", files / "library", wheels)
    return ready


@pytest.mark.parametrize("scenario", checks("learning_scenarios"))
def test_learning(with_pytorch, files, scenario):
    with_pytorch.call(f"app.learning_scenarios:{scenario}", files / "scan.nrrd", files / "library")
