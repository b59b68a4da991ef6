"""The module's three tasks, and how each is offered."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from MultiAtlasFusionLib.raterSettings import NODES
from priorseg.atlas_em.parameters import AtlasParameters
from priorseg.consensus.parameters import ConsensusParameters
from priorseg.fusion.parameters import FusionParameters
from priorseg.parameters import Parameters
from priorseg_slicer.i18n import tr as _

if TYPE_CHECKING:
    from MultiAtlasFusionLib.settings import FusionSettings


@dataclass(frozen=True)
class Task:
    """`key` is stored with the scene. `main` names the parameters that are shown outside Advanced.

    `applies` says of each parameter that depends on other settings whether it has any effect.
    """

    key: str
    title: str
    help: str
    kind: type[Parameters]
    main: tuple[str, ...] = ()
    applies: Callable[[FusionSettings], dict[str, bool]] = lambda _settings: {}


def _classifying(settings: FusionSettings) -> dict[str, bool]:
    parameters, votes = settings.parameters, settings.atlas().votes  # cases that vote are always deformed
    aligned = votes or parameters.alignment != "none"
    return {
        "alignment": not votes,
        "metric": aligned,
        "channel": aligned,
        "bias_degree": parameters.bias_field != "off",
    }


def _combining(settings: FusionSettings) -> dict[str, bool]:
    return {"match": settings.raters.kind == NODES, "iterations": settings.parameters.method == "staple"}


SEGMENT = Task(
    "segment",
    _("Segment from a library"),
    _("Align cases that are already outlined to the scan, and fuse their outlines. Best for organs and structures."),
    FusionParameters,
)
CLASSIFY = Task(
    "classify",
    _("Classify with a probabilistic atlas"),
    _("Label each voxel from its intensity and from where each class is likely to be. Best for tissues."),
    AtlasParameters,
    ("label_remainder", "probabilities"),
    _classifying,
)
COMBINE = Task(
    "combine",
    _("Combine segmentations"),
    _("Find the consensus of several outlines of one scan, and how well each rater agrees with it."),
    ConsensusParameters,
    ("method",),
    _combining,
)
TASKS = (SEGMENT, CLASSIFY, COMBINE)
