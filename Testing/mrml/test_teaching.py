"""Which of the scene's cases teach a library, and learning in a worker of its own."""

import functools
import os
import shutil

import pytest

from mrml.phantom_files import write_phantoms
from mrml.scenes import load, load_pairs, run, segments_of, worst_dice
from MultiAtlasFusionLib import libraries
from MultiAtlasFusionLib.logic import FusionLogic
from priorseg.errors import Cancelled, InputError
from priorseg.progress import SILENT, Progress
from priorseg_slicer import engine, installation
from priorseg_slicer.jobs import Job
from priorseg_slicer.nodes import tags

logic = FusionLogic()
TRAINING = "Training the network"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = write_phantoms(tmp_path_factory.mktemp("phantoms é"))
    logic.buildLibrary(root / "library", root / "built", learning=False)
    return root


@pytest.fixture
def built(files, tmp_path):
    return shutil.copytree(files / "built", tmp_path / "built")


@pytest.fixture
def old_pytorch(tmp_path, monkeypatch):
    """One that is too old to train with, ahead of any that this environment has."""
    monkeypatch.setenv("PRIORSEG_PACKAGES", str(tmp_path / "packages"))
    (info := installation.pytorch_folder() / "torch-1.13.1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: torch\nVersion: 1.13.1\n")
    engine.shared_worker().stop()
    engine.shared_worker.cache_clear()
    yield
    engine.shared_worker().stop()
    engine.shared_worker.cache_clear()


def test_a_result_teaches_once_all_its_segments_are_completed_and_is_loaded_so(scene, files, built, tmp_path):
    scan = load(scene, files / "scan.nrrd")
    result = logic.segment(scan, built).segmentationNode
    first, *others = segments_of(result).values()
    for segment in others:
        tags.set_completed(segment, True)
    result.GetSegmentation().AddEmptySegment("Never drawn")
    assert not logic.addCase(scan, result, built).teaches
    assert (logic.describeLearning(built).counting, logic.describeLearning(built).unreviewed) == (4, 1)

    tags.set_completed(first, True)
    added = logic.addCase(scan, result, built, replace=True)
    assert (added.teaches, added.replacesTeacher) == (True, False)
    assert (logic.describeLearning(built).counting, logic.describeLearning(built).unreviewed) == (5, 0)
    volume, outline = logic.loadCase(built, added.names[0], scene)
    assert logic.addCase(volume, outline, built, replace=True).teaches

    pairs = [(scan, result), *load_pairs(scene, files / "library")[:1]]
    logic.buildLibrary(pairs, tmp_path / "from the scene", learning=False)
    assert logic.describeLearning(tmp_path / "from the scene").counting == 2


def test_a_scan_is_segmented_while_the_library_learns_and_cancelling_stores_nothing(scene, files, built):
    pytest.importorskip("torch")
    job = Job(functools.partial(libraries.learn, built, 30, 0, background=True))
    while job.message != TRAINING:
        job.advance()
        assert not job.done, job.result()
    assert worst_dice(logic.segment(load(scene, files / "scan.nrrd"), built)) > 0.7
    with pytest.raises(Cancelled):
        job.wait(Progress(cancelled=lambda: True))
    assert logic.describeLearning(built).learned == 0

    report = logic.learn(built, minutes=0.001)
    assert (report.learned, report.waiting, report.history) == (4, 0, logic.describeLearning(built).history)
    assert run(libraries.remove(built, ["phantom-02"], SILENT)).isRetired


@pytest.mark.skipif(not hasattr(os, "nice"), reason="Windows has priority classes")
def test_a_worker_in_the_background_gives_way():
    usual, background = (run(engine.call_apart("mrml.worker_tasks:niceness", SILENT, own)) for own in (False, True))
    assert background == min(usual + 15, 19)


def test_without_pytorch_a_library_is_built_and_one_line_says_what_is_missing(files, old_pytorch, tmp_path):
    (note,) = logic.buildLibrary(files / "library", tmp_path / "built").notes
    assert "PyTorch is missing" in note
    assert logic.describeLearning(tmp_path / "built").learned == 0
    with pytest.raises(InputError, match=r"needs PyTorch.*install_pytorch\(\)"):
        logic.learn(tmp_path / "built")
