"""The module's panel."""

from __future__ import annotations

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from MRFSegmentLib.example import addExample
from MRFSegmentLib.settings import DATA_TERMS, MIXTURE, PROBABILITIES, RANDOM_FIELD, SegmentSettings
from priorseg.methods import KNOWN, Family, InputKind, methods_of
from priorseg.mrf.parameters import FieldParameters
from priorseg.progress import Progress
from priorseg_slicer.i18n import tr_core
from priorseg_slicer.jobs import Steps
from priorseg_slicer.nodes import lookup, writers
from priorseg_slicer.nodes.results import NodeResult
from priorseg_slicer.panels import choosers
from priorseg_slicer.panels.choosers import NodesChooser, SegmentChooser
from priorseg_slicer.panels.controls import Rows, choice_box
from priorseg_slicer.panels.job_runner import JobPanel
from priorseg_slicer.panels.module_widget import ModuleWidget
from priorseg_slicer.panels.notice import report_on
from priorseg_slicer.panels.parameter_form import ParameterForm
from priorseg_slicer.panels.result_controls import ChartSwitch
from priorseg_slicer.panels.review_panel import ReviewPanel


class SegmentWidget(ModuleWidget):
    @property
    def settings(self) -> SegmentSettings:
        return SegmentSettings(self.logic.getParameterNode())

    def createControls(self) -> None:
        self.methods = methods_of(Family.INTENSITY)
        self.rows = Rows()
        self._addSources()
        self.forms = {
            method.name: ParameterForm(method.parameters, self.edit(self.storeParameters), method.main, self.rows)
            for method in self.methods
        }
        self._addLimits()
        inputs = [self.rows.widget, *(form.widget for form in self.forms.values())]
        self.jobPanel = JobPanel(
            self.startMethod,
            self._showResult,
            tooltip=_("Run the tool. The result is new; nothing is overwritten."),
            inputs=inputs,
        )
        self.review = ReviewPanel(self)
        self.histogram = ChartSwitch(_("Show histogram"), _("Plot the intensities, with the classes that were found."))
        self.review.switches.addWidget(self.histogram.widget)
        # The plot has taken the place of the 3D view.
        self.review.show3DButton.connect("clicked(bool)", lambda on: on and self.histogram.widget.setChecked(False))
        for section in (*inputs, self.jobPanel.widget, self.review.widget):
            self.layout.addWidget(section)

    def _addSources(self) -> None:
        choices = [(tr_core(method.title), tr_core(method.help)) for method in self.methods]
        self.methodBox = self.rows.add(_("Tool:"), choice_box(choices, self.edit(self._chooseMethod)))

        self.scanSelector = self.rows.add(_("Scan:"), choosers.scan_selector(_("The volume to work on.")))
        self.scanSelector.connect(choosers.NODE_CHANGED, self.edit(self.chooseScan))
        self.channels = NodesChooser(
            _("None"), _("Optional: other scans of the same anatomy, aligned with this one."), self.store("channels")
        )
        self.rows.add(_("More channels:"), self.channels.widget)

        self.dataTermBox = self.rows.add(_("Classes from:"), qt.QComboBox())
        self.dataTermBox.addItems([_("The intensities"), _("Strokes"), _("Probability maps"), _("Segments to refine")])
        self.dataTermBox.toolTip = _(
            "What says which class a voxel is like. 'The intensities' fits a Gaussian mixture."
        )
        self.dataTermBox.connect("currentIndexChanged(int)", lambda n: self.store("dataTermKey")(DATA_TERMS[n]))
        self.sourceSelector = self.rows.add(
            _("Segmentation:"), choosers.segmentation_selector(_("It is only read. The result is a new one."))
        )
        self.sourceSelector.connect(choosers.NODE_CHANGED, self.store("source"))
        self.only = SegmentChooser(_("All"), _("The segment to change. The rest are copied."), self.store("only"))
        self.rows.add(_("Segment:"), self.only.widget)
        self.probabilities = NodesChooser(
            _("Choose"),
            _("A volume for each class, in the order ticked. A single one is a structure against the background."),
            self.store("probabilities"),
        )
        self.rows.add(_("Maps:"), self.probabilities.widget)

    def _addLimits(self) -> None:
        self.mask = SegmentChooser(_("None"), _("Optional: work only inside this segment."), self.store("mask"))
        self.rows.add(_("Mask:"), self.mask.widget)
        self.known = SegmentChooser(
            _("The drawn slices"),
            _("Optional: the drawing holds, background included, only inside this segment."),
            self.store("known"),
        )
        self.rows.add(_("Known:"), self.known.widget)
        self.regionSelector = self.rows.add(
            _("Region:"), choosers.region_selector(_("Optional: work only inside this box."))
        )
        self.regionSelector.connect(choosers.NODE_CHANGED, self.store("region"))

    def refresh(self) -> None:
        settings = self.settings
        method = settings.method
        scans, segmentations = lookup.scans(slicer.mrmlScene), lookup.segmentations(slicer.mrmlScene)
        if settings.source is None and settings.needsSource and segmentations:
            settings.source = segmentations[-1]
        self.followSegments(segmentations)

        self.methodBox.currentIndex = self.methods.index(method)
        self.methodBox.toolTip = tr_core(method.help)
        self.scanSelector.setCurrentNode(settings.scan)
        others = [node for node in scans if node is not settings.scan]
        self.channels.show(others, settings.volumes[1:])
        if settings.dataTerm is not None:
            self.dataTermBox.currentIndex = DATA_TERMS.index(settings.dataTerm)
        self.sourceSelector.setCurrentNode(settings.source)
        self.only.show([] if settings.source is None else [settings.source], settings.only)
        maps = [node for node in lookup.volumes(slicer.mrmlScene) if node is not settings.scan]
        self.probabilities.show(maps, settings.probabilities)
        self.mask.show(segmentations, settings.mask)
        self.known.show(segmentations, settings.known)
        self.regionSelector.setCurrentNode(settings.region)
        for control, visible in (
            (self.scanSelector, settings.worksOnScan),
            (self.channels.widget, settings.takesChannels and bool(others)),
            (self.dataTermBox, settings.dataTerm is not None),
            (self.sourceSelector, settings.needsSource),
            (self.only.widget, method.takes(InputKind.SEGMENTS)),
            (self.mask.widget, method.takes(InputKind.MASK) and KNOWN not in method.inputs),
            (self.known.widget, KNOWN in method.inputs),
            (self.regionSelector, method.takes(InputKind.REGION)),
            (self.probabilities.widget, settings.dataTerm == PROBABILITIES),
        ):
            self.rows.set_visible(control, visible)
        self.showForm(method.name)
        self.jobPanel.set_missing(settings.missing() or self.forms[method.name].problem)

        self.review.show(settings.segmentation)
        self.histogram.show(next(iter(writers.charts_of(settings.segmentation)), None))

    def exit(self) -> None:
        super().exit()
        self.histogram.show(None)

    def makeExample(self, progress: Progress) -> Steps[Any]:
        return addExample(slicer.mrmlScene)

    def showExample(self, example: Any) -> str:
        settings = self.settings
        self.turnTo(example)
        settings.methodKey, settings.dataTermKey = RANDOM_FIELD.name, MIXTURE
        settings.parameters = FieldParameters(marginals=True)
        return _("Press Apply to divide this generated, noisy scan into its three tissues.")

    def hasResult(self) -> bool:
        return self.settings.segmentation is not None or self.settings.filtered is not None

    def _chooseMethod(self, index: int) -> None:
        settings = self.settings
        settings.methodKey = self.methods[index].name
        if not settings.worksOnScan and settings.segmentation is not None:
            settings.source = settings.segmentation

    def _showResult(self, result: NodeResult) -> None:
        settings = self.settings
        if (latest := settings.segmentation) is not None:
            latest.SetDisplayVisibility(False)
        settings.filtered = result.volumeNode
        level, text, details = report_on(result)
        if result.volumeNode is not None:
            settings.segmentation = None
            slicer.util.setSliceViewerLayers(background=result.volumeNode)
        else:
            # Trying another classifier on a scan is running again too.
            scan = self._classifiedScan(latest)
            again = scan is not None and scan is self._classifiedScan(result.segmentationNode)
            details = [*details, *self.review.adopt(result.segmentationNode, latest if again else None)]
            if settings.needsSource and settings.source is not None and not settings.sourceIsStrokes:
                settings.source.SetDisplayVisibility(False)  # it would lie over its own copy
            if (mask := settings.mask) is not None and (display := mask[0].GetDisplayNode()) is not None:
                display.SetSegmentVisibility2DFill(mask[1], False)  # it would tint every class
        self.reportResult(level, text, details)

    def _classifiedScan(self, node: Any | None) -> Any | None:
        """The scan, if the node is the result of a method that classified it."""
        method = None if node is None else self.settings.methodNamed(writers.method_of(node))
        return writers.scan_of(node) if method is not None and method.subject.kind is InputKind.SCAN else None
