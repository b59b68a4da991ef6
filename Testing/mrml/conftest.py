"""Real MRML without the application, from Kitware's `slicer-core`."""

import pytest

slicer = pytest.importorskip("slicer", reason="needs slicer-core, from the 'test' extra")


@pytest.fixture
def scene():
    scene = slicer.vtkMRMLScene()
    logic = slicer.vtkSlicerSegmentationsModuleLogic()
    logic.SetMRMLScene(scene)  # registers the converters between label maps and surfaces
    yield scene
    scene.Clear(True)
