"""A library's list of structures: how a new case is matched to it, and how it is changed."""

import json
import shutil
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from core import phantoms
from core.phantoms import array, atlases, contents, dice, labels_of, relabelled, renamed, scan, with_voxels
from priorseg.cli import main
from priorseg.errors import InputError
from priorseg.examples.phantoms import make_cases
from priorseg.fusion.parameters import FusionParameters
from priorseg.io import write_image, write_segmentation
from priorseg.library import (
    AddOptions,
    AlreadyInLibrary,
    OpenQuestions,
    Unlisted,
    add_case,
    add_to_library,
    build_library,
    check_library,
    drop_structures,
    edit_structure,
    export_cases,
    library_from_cases,
    list_structures,
    merge_structures,
    open_library,
    remove_cases,
    restore_structures,
    segment,
)
from priorseg.segments.segmentation import Segment, Segmentation

NAMES = ["Ventricle", "Right nucleus", "Left nucleus"]
QUICK = FusionParameters("vote", atlases=3)
TRUTH = labels_of(scan())


@cache
def newcomers():
    return [replace(case, name=f"new-{index}") for index, case in enumerate(make_cases(2, seed=21))]


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    build_library(phantoms.library(), folder / "named", learning=False)
    build_library(library_from_cases([relabelled(case, {}) for case in atlases()]), folder / "unnamed", learning=False)
    return folder


@pytest.fixture
def named(pristine, tmp_path):
    return open_library(shutil.copytree(pristine / "named", tmp_path / "named"))


@pytest.fixture
def unnamed(pristine, tmp_path):
    return open_library(shutil.copytree(pristine / "unnamed", tmp_path / "unnamed"))


def titles(library):
    return [row.name for row in list_structures(library) if not row.retired]


def result_of(library, parameters=QUICK):
    return segment(scan().image, library, parameters)


def with_segment(case, mask, segment):
    layer = with_voxels(labels_of(case), lambda voxels: np.where(mask, segment.value, voxels).astype(np.uint8))
    return replace(case, segmentation=Segmentation((layer,), (*case.segmentation.segments, segment)))


def right_eye(case):
    """The phantoms have eyes, which lie beyond the box of their labels."""
    dark = array(case.image) < 0.3 * np.quantile(array(case.image), 0.995)
    pieces = array(sitk.ConnectedComponent(sitk.BinaryMorphologicalOpening(sitk.GetImageFromArray(dark.astype("u1")))))
    expected = np.argwhere(array(labels_of(case)) == 2).mean(axis=0) + np.array([-13, -24, 0]) / 1.5
    near = np.linalg.norm(np.indices(dark.shape).T.swapaxes(0, 2) - expected, axis=-1) < 6
    return near & (pieces > 0)


def test_names_in_another_order_go_to_the_structures_that_they_lie_on(unnamed):
    library, report = add_to_library(unnamed, renamed(newcomers()[0], NAMES, values=(1, 3, 2)))
    assert {(match.segment, match.structure) for match in report.matches} == {
        (name, f"Label {value}") for value, name in enumerate(NAMES, 1)
    }
    result = result_of(library, FusionParameters("vote"))
    assert [(item.value, item.name) for item in result.segmentation.segments] == list(enumerate(NAMES, 1))
    assert (dice(labels_of(result), TRUTH) > 0.9, result.left_out) == (True, {})


@pytest.mark.parametrize("count", [1, 4])
def test_a_plain_library_matches_named_cases_with_unnamed_ones_by_place(count):
    cases = [renamed(case, NAMES, values=(3, 1, 2)) for case in atlases()[:count]]
    result = result_of(library_from_cases([*cases, *(relabelled(case, {}) for case in atlases()[count:])]))
    values = {item.name: item.value for item in result.segmentation.segments}
    assert (sorted(values), result.left_out) == (sorted(NAMES), {})
    assert dice(labels_of(result), labels_of(renamed(scan(), NAMES, [values[name] for name in NAMES]))) > 0.9


@pytest.mark.parametrize(
    "names", [["VENTRICLE", "Nucleus_R", "NucleusLeft"], [None] * 3, ["Segment_3", "Segment_1", "Segment_2"]]
)
def test_other_spellings_values_and_made_up_names_need_no_question(named, names):
    library = add_case(named, renamed(newcomers()[0], names, values=(3, 1, 2)))
    assert [(row.name, row.cases) for row in list_structures(library)] == [(name, 6) for name in NAMES]
    assert result_of(library, FusionParameters("vote")).left_out == {}


def test_exchanged_names_are_a_question_whose_proposal_follows_the_place(named):
    before, case = contents(named.folder), renamed(newcomers()[0], [NAMES[0], NAMES[2], NAMES[1]])
    with pytest.raises(OpenQuestions, match="Left nucleus lies where the library has Right nucleus") as caught:
        add_case(named, case)
    assert [match.is_question for match in caught.value.review.matches] == [False, True, True]
    assert contents(named.folder) == before
    library, _ = add_to_library(named, case, AddOptions(accept=True))
    assert (titles(library), result_of(library, FusionParameters("vote")).left_out) == (NAMES, {})


def test_a_name_for_the_wrong_side_does_not_enter_the_list(unnamed):
    case = renamed(newcomers()[0], [NAMES[0], NAMES[2], NAMES[1]])
    with pytest.raises(OpenQuestions, match="Left nucleus lies on the patient's right"):
        add_case(unnamed, case)
    assert titles(add_to_library(unnamed, case, AddOptions(accept=True))[0]) == NAMES


def test_a_synonym_is_asked_about_once(named):
    first, second = (renamed(case, ["Fluid", *NAMES[1:]]) for case in newcomers())
    with pytest.raises(OpenQuestions, match="Fluid lies where the library has Ventricle"):
        add_case(named, first)
    library, _ = add_to_library(named, first, AddOptions(matches={"fluid": "ventricle"}))
    assert [row.cases for row in list_structures(add_case(library, second))] == [7, 7, 7]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image: phantoms.texture(), "other anatomy"),
        (phantoms.other_contrast, "another contrast"),
    ],
)
def test_an_unlike_scan_is_not_added_without_a_question(named, change, message):
    with pytest.raises(OpenQuestions, match=message):
        add_case(named, replace(scan(), image=change(scan().image)))


def test_a_case_with_a_reversed_header_is_not_added_without_a_question(named):
    with pytest.raises(OpenQuestions, match="reversed axis in its header"):
        add_case(named, phantoms.with_geometry(scan(), lambda image: phantoms.moved(image, np.diag([1, 1, -1]))))


@pytest.mark.parametrize("name", ["Segment_4", "Rest", None])
def test_the_background_of_a_graph_cut_is_no_structure(named, name):
    voxels = array(labels_of(newcomers()[0]))
    box = np.zeros(voxels.shape, bool)
    box[tuple(slice(axis.min() - 3, axis.max() + 4) for axis in np.nonzero(voxels))] = True
    case = with_segment(newcomers()[0], box & (voxels == 0), Segment(4, name))
    library, report = add_to_library(named, case)
    assert (titles(library), report.matches[0].structure) == (NAMES, Unlisted.LEFT_OUT)
    assert np.array_equal(array(labels_of(library.case(case.name))), voxels)
    assert len(titles(library_from_cases([case]))) == (3 if name == "Segment_4" else 4)


@pytest.mark.parametrize("kind", ["built", "copy", "rebuilt"])
def test_a_structure_outlined_in_one_new_case_is_found_in_the_next_scan(named, tmp_path, kind):
    case = with_segment(newcomers()[0], right_eye(newcomers()[0]), Segment(2 + 7, "Eye"))
    if kind == "copy":
        library, _ = add_to_library(phantoms.library(), case, new_folder=tmp_path / "copy")
    else:
        library = add_case(named, case)
    if kind == "rebuilt":
        library = build_library(library, tmp_path / "rebuilt", learning=False)
    result = result_of(library, FusionParameters(atlases=2))
    assert dice(labels_of(result), labels_of(with_segment(scan(), right_eye(scan()), Segment(9))), [9]) > 0.6
    assert (dice(labels_of(result), TRUTH) > 0.93, result.failure) == (True, None)
    assert "only few cases were outlined for them: Eye (1 of 6 cases)" in result.notes[0]

    result = result_of(edit_structure(library, "Eye", absent_if_missing=True))
    assert (9 in array(labels_of(result)), "vote against them: Eye" in result.notes[0]) == (False, True)


def test_only_an_empty_segment_of_a_result_says_that_a_structure_is_absent(named):
    for case, presegmented in zip(newcomers(), (False, True), strict=True):
        emptied = replace(case.segmentation, layers=(labels_of(relabelled(case, {3: 0})),))
        library = add_case(named, replace(case, segmentation=emptied), presegmented=presegmented)
    faults = check_library(library).faults
    assert ("lacks Left nucleus" in faults["new-0"][0], faults["new-1"]) == (True, [])


def test_the_same_scan_is_added_again_only_on_request(named):
    again = replace(atlases()[0], name="")
    with pytest.raises(AlreadyInLibrary, match="as phantom-02"):
        add_case(named, again)
    library, report = add_to_library(named, again, AddOptions(same_scan="replace"))
    assert (report.names, report.replaced, len(library.names)) == (("phantom-02 v2",), ("phantom-02",), 5)
    assert add_to_library(library, again, AddOptions(same_scan="keep"))[1].names == ("case-006",)


def test_edits_reach_results_and_exports_and_can_be_undone(named, tmp_path):
    cases = {path: data for path, data in contents(named.folder).items() if path.parts[0] == "cases"}
    library = edit_structure(named, 3, name="Putamen_L", color=(0, 0.5, 1), code="SCT:89278009:Putamen")
    edited = result_of(library).segmentation.segments[2]
    assert (edited.name, edited.color) == ("Putamen_L", (0, 0.5, 1))
    assert "SCT^89278009^Putamen~SCT^7771000^Left" in edited.terminology
    with pytest.raises(InputError, match="would lie on both sides"):
        merge_structures(library, ["Right nucleus"], into="Left putamen")

    library = merge_structures(edit_structure(library, 2, name="Nuclei"), ["Left putamen"], into="Nuclei")
    result = result_of(library := drop_structures(library, ["ventricle"]), FusionParameters("vote"))
    assert [item.name for item in result.segmentation.segments] == ["Nuclei"]
    assert np.unique(array(labels_of(result))).tolist() == [0, 2]
    assert dice(labels_of(result), labels_of(relabelled(scan(), {1: 0, 3: 2})), [2]) > 0.9
    export_cases(library, tmp_path / "exported")
    exported = open_library(tmp_path / "exported").case("phantom-02")
    assert np.array_equal(array(labels_of(exported)), array(labels_of(relabelled(atlases()[0], {1: 0, 3: 2}))))

    library = build_library(library, tmp_path / "rebuilt", learning=False)
    library = restore_structures(library, ["Ventricle", "Putamen_L"])
    assert dice(labels_of(result_of(library)), TRUTH) > 0.9
    assert cases.items() <= contents(named.folder).items()


def test_a_case_that_still_uses_old_names_follows_the_edits(named):
    library = drop_structures(edit_structure(named, "Right nucleus", name="Right putamen"), ["Ventricle"])
    library, report = add_to_library(library, newcomers()[0])
    assert [match.structure for match in report.matches] == [Unlisted.DROPPED, "Right putamen", "Left nucleus"]
    assert [row.cases for row in list_structures(restore_structures(library, ["Ventricle"]))] == [6, 6, 6]


@pytest.mark.parametrize("names", [NAMES, [None] * 3])
def test_a_case_that_is_added_after_a_merge_is_merged_and_restored_too(named, names):
    library = merge_structures(edit_structure(named, 3, name="Nuclei"), [2], into=3)
    library = add_case(library, renamed(newcomers()[0], names))
    assert titles(library) == ["Ventricle", "Nuclei"]
    assert [row.cases for row in list_structures(restore_structures(library, [2]))] == [6, 6, 6]


def test_a_dropped_value_does_not_take_a_segment_that_lies_on_another_structure(unnamed):
    _, report = add_to_library(drop_structures(unnamed, [1]), relabelled(newcomers()[0], {1: 0, 3: 1}))
    assert {match.segment: match.structure for match in report.matches} == {"Label 1": "Label 3", "Label 2": "Label 2"}


@pytest.mark.parametrize("name", ["Nuclei", "Left nucleus"])
def test_both_sides_under_one_label_are_a_question(named, name):
    case = relabelled(newcomers()[0], {2: 3})
    case = replace(case, segmentation=replace(case.segmentation, segments=(Segment(1, "Ventricle"), Segment(3, name))))
    with pytest.raises(OpenQuestions, match="lies on both Right nucleus and Left nucleus"):
        add_case(named, case)


def test_exchanged_sides_in_a_slice_are_a_question(tmp_path):
    slices = library_from_cases([phantoms.middle_slice(relabelled(case, {1: 0})) for case in atlases()])
    case = phantoms.middle_slice(renamed(scan(), [None, NAMES[2], NAMES[1]], values=(0, 2, 3)))
    with pytest.raises(OpenQuestions, match="Left nucleus lies on the patient's right"):
        add_to_library(slices, case, new_folder=tmp_path / "new")


def test_an_edit_cannot_put_a_name_on_the_wrong_side(unnamed):
    with pytest.raises(InputError, match="Label 2 lies on the patient's right"):
        edit_structure(unnamed, 2, name="Left nucleus")
    library = edit_structure(unnamed, 3, name="Left nucleus", code="SCT:32610002")
    with pytest.raises(InputError, match="Label 2 lies on the patient's right"):
        merge_structures(library, [2], into=3)
    assert titles(merge_structures(edit_structure(library, 3, name="Nuclei"), [2], into=3)) == ["Label 1", "Nuclei"]


@pytest.mark.parametrize("lacks_a_nucleus", [False, True])
def test_a_large_new_structure_takes_nothing_from_those_within_it(named, lacks_a_nucleus):
    def head(case):
        return sitk.BinaryDilate(labels_of(case) > 0, [6, 6, 6])

    case = renamed(newcomers()[0], NAMES, values=(1, 0 if lacks_a_nucleus else 2, 3))
    segments = (*case.segmentation.segments, Segment(1, "Centre", layer=1))
    before = labels_of(result_of(named, FusionParameters()))
    library = add_case(
        named, replace(case, segmentation=Segmentation((labels_of(case), head(newcomers()[0])), segments))
    )
    result = result_of(library, FusionParameters())
    assert min(dice(labels_of(result), before, [value]) for value in (1, 2, 3)) > 0.97
    large = result.segmentation.segments[-1]
    assert dice(result.segmentation.layers[large.layer] == large.value, head(scan()), [1]) > 0.9


def test_a_part_that_one_case_cuts_out_of_a_structure_is_found(named):
    def with_front(case):
        ventricle = array(labels_of(case)) == 1
        return with_segment(
            case,
            ventricle & (np.indices(ventricle.shape)[1] < np.argwhere(ventricle)[:, 1].mean() - 4),
            Segment(4, "Horn"),
        )

    library, _ = add_to_library(named, with_front(newcomers()[0]), AddOptions(matches={"Horn": Unlisted.NEW}))
    result = result_of(library, FusionParameters())
    assert len(result.segmentation.layers) == 1
    assert dice(labels_of(result), labels_of(with_front(scan())), [1, 4]) > 0.8


def test_made_up_names_in_another_order_are_matched_by_place_in_a_plain_library():
    orders = [(1, 2, 3), (1, 3, 2), (3, 1, 2), (1, 3, 2)]
    cases = [
        renamed(case, [f"Segment_{value}" for value in order], order)
        for case, order in zip(atlases(), orders, strict=False)
    ]
    result = result_of(library_from_cases(cases), FusionParameters("vote"))
    assert (dice(labels_of(result), TRUTH) > 0.9, result.left_out) == (True, {})


def test_a_name_does_not_go_to_an_unnamed_structure_by_its_value_alone():
    case = renamed(newcomers()[0], NAMES, values=(1, 2, 0))
    case = with_segment(case, right_eye(newcomers()[0]), Segment(3, "Eye"))
    library = library_from_cases([case, *(relabelled(own, {}) for own in atlases()[:3])])
    assert titles(library) == ["Ventricle", "Right nucleus", "Label 3", "Eye"]


def test_a_library_of_version_1_that_took_names_by_their_order_gets_its_sides_back(unnamed):
    library = add_case(unnamed, renamed(newcomers()[0], NAMES, values=(1, 3, 2)))
    (library.folder / "library.json").write_text(json.dumps({"format": "priorseg-library", "version": 1}), "utf-8")
    learned = json.loads((library.folder / "learned.json").read_text("utf-8"))
    learned["segments"] = [asdict(Segment(value)) for value in (1, 2, 3)]
    (library.folder / "learned.json").write_text(json.dumps(learned), "utf-8")
    result = result_of(open_library(library.folder), FusionParameters("vote"))
    assert [(item.value, item.name) for item in result.segmentation.segments] == list(enumerate(NAMES, 1))
    assert (dice(labels_of(result), TRUTH) > 0.9, result.left_out) == (True, {})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda library: edit_structure(library, "Liver", name="x"), "no one structure called Liver"),
        (lambda library: edit_structure(library, 1, name="Nucleus_L"), "has Left nucleus already"),
        (lambda library: edit_structure(library, 1, color=(0, 0, 255)), "each from 0 to 1"),
        (lambda library: edit_structure(library, 1, code="a~b"), "is not a code"),
        (lambda library: merge_structures(library, [1], into="Ventricle"), "two different"),
        (lambda library: drop_structures(library, NAMES), "at least one structure"),
        (lambda library: restore_structures(library, [1]), "no merged or dropped structure"),
        (lambda library: drop_structures(phantoms.library(), [1]), "not a built library"),
        (lambda library: add_to_library(library, scan(), AddOptions(matches={"Liver": 1})), "no one segment"),
    ],
)
def test_a_refused_edit_changes_nothing(named, change, message):
    before = contents(named.folder)
    with pytest.raises(InputError, match=message):
        change(named)
    assert contents(named.folder) == before


def test_a_library_of_version_1_keeps_what_it_learned_until_a_case_is_removed(tmp_path):
    library = open_library(shutil.copytree(Path(__file__).with_name("released") / "library-1", tmp_path / "old"))
    image = library.case("phantom-03").image
    before = segment(image, library)
    after = segment(image, library := edit_structure(library, "Left nucleus", name="Putamen_L"))
    assert (sitk.Hash(after.confidence), after.used) == (sitk.Hash(before.confidence), before.used)
    assert (titles(library), library.presegmented) == ([*NAMES[:2], "Putamen_L"], {"phantom-01"})
    assert len(library.store.learned_state.corrector.networks) == 4
    library = remove_cases(library, ["phantom-02"])
    assert (library.store.learned_state.corrector, len(library.store.learned_state.mirror)) == (None, 3)
    assert dice(labels_of(segment(image, library)), labels_of(library.case("phantom-03"))) > 0.9


def test_the_command_shows_the_match_asks_and_edits(named, tmp_path, capsys):
    case, folder = renamed(newcomers()[0], ["Fluid", "Nucleus_R", "Nucleus_L"]), str(named.folder)
    write_image(case.image, tmp_path / "scan.nrrd")
    write_segmentation(case.segmentation, tmp_path / "outline.seg.nrrd")
    add = ["library", "add", folder, str(tmp_path / "scan.nrrd"), str(tmp_path / "outline.seg.nrrd")]
    assert main(add) == 1
    shown, error = capsys.readouterr()
    assert ("? Fluid -> Ventricle" in shown, "--accept" in error, error.count("\n")) == (True, True, 1)
    assert main([*add, "--match", "Fluid", "1", "--leave-out", "Nucleus_L"]) == 0
    assert "Nucleus_R -> Right nucleus (by name and place)" in capsys.readouterr().out
    assert main([*add, "--name", "again"]) == 1
    assert "--replace" in capsys.readouterr().err

    assert main(["library", "edit", folder, "2", "--name", "Nuclei", "--color", "#FF8000", "--missing", "absent"]) == 0
    assert main(["library", "merge", folder, "3", "--into", "Nuclei"]) == 0
    assert main(["library", "drop", folder, "Ventricle"]) == 0
    capsys.readouterr()
    assert main(["library", "structures", folder]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert (rows[1], rows[2][1:3]) == (["2", "Nuclei", "ff8000", "6"], ["Ventricle", "(dropped)"])
    assert main(["library", "restore", folder, "Ventricle", "Left nucleus"]) == 0
    assert titles(open_library(folder)) == ["Ventricle", "Nuclei", "Left nucleus"]
