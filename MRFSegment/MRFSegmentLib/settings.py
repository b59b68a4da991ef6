"""The module's settings, kept in its parameter node and so saved with the scene."""

from __future__ import annotations

from typing import Any

from priorseg.methods import DRAWN, KNOWN, METHODS, Family, Input, InputKind, Method
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.nodes.method_inputs import DataTermNodes
from priorseg_slicer.settings import MethodSettings, NodeListSetting, NodeSetting, TextSetting

RANDOM_FIELD = METHODS["mrf"]
MIXTURE, STROKES, PROBABILITIES, REFINE = DATA_TERMS = ("mixture", "strokes", "probabilities", "refine")


class SegmentSettings(MethodSettings):
    family = Family.INTENSITY
    methodKey = TextSetting(RANDOM_FIELD.name)
    dataTermKey = TextSetting(MIXTURE)
    source = NodeSetting()  # the segmentation to clean or refine, or of strokes
    onlySegment = TextSetting()
    probabilities = NodeListSetting()
    maskNode = NodeSetting()
    maskSegment = TextSetting()
    knownNode = NodeSetting()
    knownSegment = TextSetting()
    filtered = NodeSetting()  # the latest result, if that is a scan

    @property
    def method(self) -> Method:
        return self.methodNamed(self.methodKey) or RANDOM_FIELD

    @property
    def dataTerm(self) -> str | None:
        """The random field's data term, or None under another method."""
        if not self.method.takes(InputKind.DATA_TERM):
            return None
        return self.dataTermKey if self.dataTermKey in DATA_TERMS else MIXTURE

    @property
    def awaitsVolume(self) -> bool:
        return self.dataTerm == PROBABILITIES and not self.probabilities

    @property
    def needsSource(self) -> bool:
        return self.method.takes(InputKind.SEGMENTATION) or self.dataTerm in (STROKES, REFINE)

    @property
    def sourceIsStrokes(self) -> bool:
        return self.dataTerm == STROKES or any(declared.name == "strokes" for declared in self.method.inputs)

    @property
    def mask(self) -> tuple[Any, str] | None:
        """The segmentation node and the segment's ID, as long as that segment exists."""
        return _existing(self.maskNode, self.maskSegment)

    @mask.setter
    def mask(self, mask: tuple[Any, str] | None) -> None:
        self.maskNode, self.maskSegment = mask or (None, "")

    @property
    def known(self) -> tuple[Any, str] | None:
        """As `mask`, for the segment within which a drawing holds."""
        return _existing(self.knownNode, self.knownSegment)

    @known.setter
    def known(self, known: tuple[Any, str] | None) -> None:
        self.knownNode, self.knownSegment = known or (None, "")

    @property
    def only(self) -> tuple[Any, str] | None:
        """As `mask`, for the one segment of `source` that is to be changed."""
        return _existing(self.source, self.onlySegment) if self.method.takes(InputKind.SEGMENTS) else None

    @only.setter
    def only(self, only: tuple[Any, str] | None) -> None:
        self.onlySegment = "" if only is None else only[1]

    def otherVolumes(self) -> list[Any]:
        return [*super().otherVolumes(), *(self.probabilities if self.dataTerm == PROBABILITIES else ())]

    def turnTo(self, scan: Any) -> None:
        super().turnTo(scan)
        self.mask = self.filtered = None

    def valueOf(self, declared: Input) -> Any:
        match declared.kind:
            case InputKind.SEGMENTATION:
                return self.source
            case InputKind.SEGMENTS:
                return self.only and [self.onlySegment]
            case InputKind.MASK:
                return self.known if declared is KNOWN else self.mask
            case InputKind.DATA_TERM:
                return DataTermNodes(
                    strokes=self.source if self.dataTerm == STROKES else None,
                    probabilities=self.probabilities if self.dataTerm == PROBABILITIES else None,
                    refine=self.source if self.dataTerm == REFINE else None,
                )
        return super().valueOf(declared)

    def unusedParameters(self) -> set[str]:
        unused = super().unusedParameters()
        if self.dataTerm not in (None, MIXTURE):
            unused |= {"classes", "split_air", "mixture", "bias_field", "bias_degree"}
        if self.dataTerm not in (None, REFINE):
            unused.add("reach")
        return unused

    def missing(self) -> str | None:
        """What the user has to do before Apply can work, if anything."""
        if self.worksOnScan and self.scan is None:
            return _("Load a scan.")
        if self.needsSource and self.source is None:
            if self.sourceIsStrokes:
                return _("Paint strokes in the Segment Editor, in one segment for each class.")
            if DRAWN in self.method.inputs:
                return _("Fill in each structure on a few slices in the Segment Editor.")
            return _("Load or make a segmentation.")
        if self.dataTerm == PROBABILITIES and not self.probabilities:
            return _("Choose a probability map for each class.")
        return None


def _existing(node: Any | None, segmentId: str) -> tuple[Any, str] | None:
    return (node, segmentId) if node is not None and node.GetSegmentation().GetSegment(segmentId) else None
