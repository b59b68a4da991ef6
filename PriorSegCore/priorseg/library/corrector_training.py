"""Train a library's corrector, which is what it learns without PyTorch."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from priorseg.fusion.corrector import FOLDS, TrainingSample, corrector_features, learn_corrector
from priorseg.fusion.parameters import FusionParameters
from priorseg.fusion.rules import FUSION_RULES
from priorseg.fusion.usual_shapes import UsualShapes
from priorseg.library.assessing import Hearing
from priorseg.library.atlas_selection import select_atlases
from priorseg.library.atlas_warping import warp_atlases
from priorseg.library.cases import Library
from priorseg.library.partial_outlines import DRAWN
from priorseg.library.store import LearnedState, Store, case_id
from priorseg.library.structure_list import StructureList
from priorseg.library.true_labels import TrueLabels
from priorseg.library.twins import find_twins
from priorseg.library.workspace import LocationHint
from priorseg.library.yardstick import LeftOutCase, Yardstick
from priorseg.numerics import evenly_spaced
from priorseg.progress import Progress
from priorseg.sampling import Warp
from priorseg.sampling.label_kernels import ABSTAIN

_MOST_VOXELS, _MOST_CASES = 25_000_000, 150  # in the cases that are segmented, which bounds the time of a build


def train_corrector(library: Library, structures: StructureList, store: Store, progress: Progress) -> None:
    """Give the store a corrector, if the cases show that one helps, and a yardstick. `library` reads the same cases."""
    # Outlines that are still this product's own result would teach it that its errors are right.
    names = [name for name in library.names if name not in library.unreviewed]
    if len(names) < FOLDS:
        return
    count = min(len(names), _MOST_CASES, max(_MOST_VOXELS // store.template.detail.grid.size, FOLDS))
    samples, trials, twins = [], [], find_twins(library, progress.silent())
    for done, index in enumerate(evenly_spaced(len(names), count)):
        progress.update(0.9 * done / count, "Segmenting each case from the others")
        name = names[index]
        if pair := _left_out(library, structures, store.learned_state, name, twins[name], progress.silent()):
            samples += [pair[0]] if pair[0] else []
            trials.append(pair[1])
    corrector = learn_corrector(samples, progress.part(0.9, 1))
    taught_by = tuple(map(case_id, library.names))
    store.write_learned_state(replace(store.learned_state, corrector=corrector, taught_by=taught_by))
    if trials:
        store.write_yardstick(Yardstick.of(trials))


def _left_out(
    library: Library,
    structures: StructureList,
    learned_state: LearnedState,
    name: str,
    twins: list[str],
    progress: Progress,
) -> tuple[TrainingSample | None, LeftOutCase] | None:
    """Leave-one-out joint fusion of a case, for the yardstick, and if it is a sound one as a training sample."""
    if set(structures.cases) <= set(twins):
        return None
    selection = select_atlases(
        library.case(name).image, LocationHint(), library, structures, FusionParameters(), progress, without=twins
    )
    warped = warp_atlases(selection, library, FUSION_RULES["joint"], progress)
    fused = FUSION_RULES["joint"].fuse(warped.stack, progress)
    hearing, result = Hearing.of(warped), UsualShapes.of(warped.stack, progress).imposed(fused, progress)
    atlas = library.outlined_atlas(name)
    dice = TrueLabels.of(atlas, structures, warped.classes, selection.workspace.volume.grid).of_structures(
        result.labels
    )
    trial = hearing.left_out_case(case_id(name), result, dice, progress)
    if warped.failure or not selection.as_built:
        return None, trial
    numbers = learned_state.class_numbers(structures)
    # A case cannot judge a structure that it was not outlined for.
    lacking = set(structures.lacking(name))
    learned = np.array(
        [ABSTAIN if group & lacking else numbers.get(group, ABSTAIN) for group in warped.classes], np.uint16
    )
    own = atlas.labels_as([numbers.get(structures.of(name, group), ABSTAIN) for group in atlas.classes])
    truth = Warp().resample_labels(own, atlas.label_grid, selection.workspace.volume.grid)
    disputed, found = corrector_features(warped.stack, fused), learned[fused.labels]
    disputed = replace(disputed, classes=learned[disputed.classes])
    if atlas.status is not None:  # it counts only where it was outlined
        unjudged = Warp().resample_labels(atlas.status, atlas.label_grid, selection.workspace.volume.grid) != DRAWN
        truth[unjudged] = found[unjudged] = ABSTAIN
        disputed.classes[:, unjudged.flat[disputed.voxels]] = ABSTAIN
    return TrainingSample.of(disputed, found, truth, len(numbers)), trial
