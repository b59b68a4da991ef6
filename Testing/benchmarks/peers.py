"""The peers: greedy, and ANTs joint label fusion. These run in an environment with picsl_greedy and antspyx.

Images pass between the steps in memory, and imports are off the clock, so that a peer is charged only for its work.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from picsl_greedy import Greedy3D

from benchmarks.child import Clock, Task


def greedy_pair(task: Task, clock: Clock) -> None:
    """Carry one case's labels onto a scan."""
    with clock:
        fixed, moving = _standardised(task.inputs["image"], task), _standardised(task.inputs["moving"], task)
        _, labels = _register(fixed, moving, sitk.ReadImage(task.inputs["moving_labels"]), task)
    sitk.WriteImage(labels, task.output)


def greedy_joint_fusion(task: Task, clock: Clock) -> None:
    """Register every case of a library, and fuse their labels where they disagree."""
    import ants  # the other runner's memory should not include it

    def to_ants(voxels: np.ndarray) -> ants.ANTsImage:
        return ants.from_numpy(voxels.T.astype(np.float32), spacing=fixed.GetSpacing())

    library = Path(task.inputs["library"])
    with clock:
        fixed = _standardised(task.inputs["image"], task)
        images, votes = [], []
        for path in sorted(library.glob("images/*.nii.gz")):
            outlines = sitk.ReadImage(str(library / "labels" / path.name))
            image, labels = _register(fixed, _standardised(str(path), task), outlines, task)
            images.append(to_ants(sitk.GetArrayViewFromImage(image)))
            votes.append(sitk.GetArrayFromImage(labels))
        disputed = np.any([vote != votes[0] for vote in votes], axis=0)
        fused = ants.joint_label_fusion(
            to_ants(sitk.GetArrayViewFromImage(fixed)),
            to_ants(disputed),
            images,
            label_list=[to_ants(vote + 1) for vote in votes],  # ANTs gives label 0 no probability map
            rad=2,
            r_search=2,
            beta=2,
            rho=0.1,
            usecor=True,
        )
        result = sitk.GetImageFromArray(
            np.where(disputed, fused["segmentation"].numpy().T - 1, votes[0]).astype(np.uint16)
        )
        result.CopyInformation(fixed)
    sitk.WriteImage(result, task.output)


def _standardised(path: str, task: Task) -> sitk.Image:
    image = sitk.Normalize(sitk.ReadImage(path, sitk.sitkFloat64))
    # greedy takes 0 for empty space, both in a centre of mass and beyond the image.
    return image - float(sitk.GetArrayViewFromImage(image).min()) if task.settings["start"] == "mass" else image


def _register(fixed: sitk.Image, moving: sitk.Image, labels: sitk.Image, task: Task) -> tuple[sitk.Image, sitk.Image]:
    """The moving image and its labels on the fixed grid, starting from the images' centres or centres of mass."""
    greedy = Greedy3D()
    common = f"-threads {task.threads} -V 0"
    pair = f"{common} -seed 1 -i fixed moving -m NCC 2x2x2"
    images = {"fixed": fixed, "moving": moving}
    start = "-ia-image-centers"
    if task.settings["start"] == "mass":
        greedy.execute(f"{pair} -moments 1 -o start", **images, start=None)
        start, images = "-ia start", {}
    greedy.execute(f"{pair} -a -dof 12 {start} {task.settings['affine']} -o affine", **images, affine=None)
    greedy.execute(f"{pair} -it affine {task.settings['deformable']} -o warp", warp=None)
    greedy.execute(f"{common} -rf fixed -rm moving warped -rc whole -r warp affine", warped=None, whole=None)
    # The same interpolation as greedy's `-ri LABEL 0.2vox`, which would charge the peer a whole pass for each label.
    transform = sitk.DisplacementFieldTransform(sitk.Cast(greedy["whole"], sitk.sitkVectorFloat64))
    return greedy["warped"], sitk.Resample(sitk.Cast(labels, sitk.sitkUInt16), fixed, transform, sitk.sitkLabelLinear)
