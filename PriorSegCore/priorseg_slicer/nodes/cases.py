"""Put an outlined case into the scene."""

from __future__ import annotations

from typing import Any

import vtk

from priorseg_slicer.cases import PRESEGMENTED, Pair
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps
from priorseg_slicer.nodes.transforms import to_vtk_matrix
from priorseg_slicer.nodes.writing import build_image, build_segmentation
from priorseg_slicer.payload import Scan, SceneCase


def add_scan(scene: Any, scan: Scan) -> Steps[Any]:
    """The new volume. A scan with several channels becomes a vector volume."""
    image = yield from build_image(scan.voxels, vtk.vtkImageData())
    kind = "vtkMRMLVectorVolumeNode" if scan.voxels.ndim == 4 else "vtkMRMLScalarVolumeNode"
    volume = scene.AddNewNodeByClass(kind, scene.GenerateUniqueName(scan.name))
    volume.SetIJKToRASMatrix(to_vtk_matrix(scan.ijk_to_ras))
    volume.SetAndObserveImageData(image)
    volume.CreateDefaultDisplayNodes()
    return volume


def add_case_nodes(scene: Any, case: SceneCase) -> Steps[Pair]:
    """The new volume and its segmentation."""
    segments = yield from build_segmentation(case.labels)
    volume = yield from add_scan(scene, case.scan)
    outline = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", _("{scan} outline").format(scan=volume.GetName()))
    outline.SetAndObserveSegmentation(segments)
    outline.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    if case.presegmented:
        outline.SetAttribute(PRESEGMENTED, "1")
    return volume, outline
