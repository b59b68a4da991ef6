"""`priorseg library`: build, change and inspect libraries."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from priorseg.cli import console, options
from priorseg.errors import InputError
from priorseg.learning.budget import NO_PYTORCH, LearningParameters, has_pytorch
from priorseg.library.records import AddOptions, AlreadyInLibrary, OpenQuestions, SegmentMatch, Unlisted

if TYPE_CHECKING:
    from priorseg.library import Library

_MISSING = {"absent": True, "not-outlined": False}
_STRUCTURE = "a structure's name or value"


def add_parser(commands: argparse._SubParsersAction) -> None:
    """Declare the command and its actions."""
    parser = commands.add_parser("library", help="build, change or inspect a library of outlined cases")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    build = actions.add_parser("build", help="prepare a folder of cases, for more accurate and quicker results")
    build.add_argument("library", type=Path, metavar="DIR", help="a folder of cases; it is not changed")
    build.add_argument("-o", "--output", type=Path, required=True, metavar="LIBRARY", help="a new folder")
    build.add_argument("--quick", action="store_true", help="do not learn from the cases, which takes most of the time")
    build.set_defaults(run=_build)

    learn = actions.add_parser("learn", help="train a built library's network, or go on from what it has learned")
    learn.add_argument("library", type=Path, metavar="LIBRARY", help="a built library")
    learn.add_argument("--anew", action="store_true", help="start from nothing, with new held-out cases")
    learn.set_defaults(run=_learn)

    add = actions.add_parser("add", help="add an outlined case")
    _declare_add(add)

    remove = actions.add_parser("remove", help="remove cases from a built library; originals are never deleted")
    remove.add_argument("library", type=Path, metavar="LIBRARY", help="a built library")
    remove.add_argument("names", nargs="+", metavar="NAME", help="a case's name, as 'info' lists it")
    remove.set_defaults(run=_remove)

    info = actions.add_parser("info", help="list the cases and structures, and what is amiss")
    info.add_argument("library", type=Path, metavar="LIBRARY", help="a folder of cases or a built library")
    info.add_argument("--labels", action="store_true", help="also compare the cases, to find labels that look wrong")
    info.set_defaults(run=_info)

    export = actions.add_parser("export", help="write a library's cases out as ordinary files")
    export.add_argument("library", type=Path, metavar="LIBRARY", help="a built library")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="a new folder")
    export.set_defaults(run=_export)
    for action in (build, add, info, export):
        options.add_cases(action)
    for action in (build, add, learn):
        for name, kind in ("minutes", float), ("seed", int):
            text = LearningParameters.declarations()[name].help
            action.add_argument(f"--{name}", type=kind, default=0, metavar="N", help=text)
    for action in (build, add, learn, remove, info):
        options.add_threads(action)
    _declare_structure_actions(actions)


def _build(args: argparse.Namespace) -> int:
    from priorseg.library import build_library

    library = options.library_of(args)
    console.set_up(args.threads)
    with console.progress_bar() as progress:
        built = build_library(
            library, args.output, learning=not args.quick, minutes=args.minutes, seed=args.seed, progress=progress
        )
    if left_out := sorted(set(library.names) - set(built.names)):
        console.say(f"left out {', '.join(left_out)}: none of the chosen structures is outlined there")
    _done(args.output, len(built.names))
    if not args.quick:
        _show_learning(built)
    return console.ALL_WELL


def _learn(args: argparse.Namespace) -> int:
    from priorseg.library import learn, open_library

    library = open_library(args.library)
    console.set_up(args.threads)
    with console.progress_bar() as progress:
        library = learn(library, minutes=args.minutes, seed=args.seed, anew=args.anew, progress=progress)
    _show_learning(library)
    return console.ALL_WELL


def _show_learning(library: Library, table: bool = False) -> None:
    """What it has learned, or else what it would take. A library that is too small to learn has nothing to say."""
    from priorseg.library import describe_learning

    report = describe_learning(library)
    if report.learned or (table and library.store is not None):
        console.show(report.summary)
    if report.can_learn and report.waiting and library.store is not None:
        advice = "'priorseg library learn' trains its network on the cases that it has not learned from"
        console.say(advice if has_pytorch() else NO_PYTORCH)
    if table and report.structures:
        rows = [(row.name, f"{row.trust:.0%}", f"{row.atlas_dice:.3f}", f"{row.dice:.3f}") for row in report.structures]
        lines = console.aligned([("Structure", "Network's share", "Atlases' Dice", "With the network"), *rows])
        console.show(*(f"  {line}" for line in lines))


def _remove(args: argparse.Namespace) -> int:
    from priorseg.library import open_library, remove_cases

    library, had_learned = open_library(args.library), _has_learned(args.library)
    console.set_up(args.threads)
    with console.progress_bar() as progress:
        library = remove_cases(library, args.names, progress=progress)
    _say_if_retired(args.library, had_learned)
    return _done(args.library, len(library.names))


def _has_learned(folder: Path) -> bool:
    from priorseg.library.store import CORRECTOR, NETWORK

    return any((folder / name).exists() for name in (NETWORK, CORRECTOR))


def _say_if_retired(folder: Path, had_learned: bool) -> None:
    if had_learned and not _has_learned(folder):
        console.say("what the library had learned from those cases is deleted; 'priorseg library learn' learns anew")


def _info(args: argparse.Namespace) -> int:
    from priorseg.library import check_library, find_suspects

    library = options.library_of(args)
    console.set_up(args.threads)
    with console.progress_bar() as progress:
        contents = check_library(library, progress=progress.part(0, 0.2 if args.labels else 1))
        if args.labels:
            contents = replace(
                contents, faults=contents.faults | find_suspects(library, progress=progress.part(0.2, 1))
            )
    kind = "a built library" if library.store else "a folder"
    lines = [f"{args.library}: {kind} of {console.counted(len(library.names), 'case')}"]
    lines.append("Structures")
    for segment, coverage in zip(contents.segments, contents.coverage, strict=True):
        lines.append(f"  {segment.value:>5}  {segment.title}: {coverage}")
    lines.append("Cases")
    lines += [
        f"  {name}: {'; '.join(remarks)}" if remarks else f"  {name}" for name, remarks in contents.remarks.items()
    ]
    console.show(*lines)
    _show_learning(library, table=True)
    return console.ALL_WELL


def _export(args: argparse.Namespace) -> int:
    from priorseg.library import export_cases

    library = options.library_of(args)
    console.set_up(None)
    with console.progress_bar() as progress:
        export_cases(library, args.output, progress=progress)
    return _done(args.output, len(library.names))


def _done(folder: Path, cases: int) -> int:
    console.show(f"{folder}: {console.counted(cases, 'case')}")
    return console.ALL_WELL


def _declare_add(parser: argparse.ArgumentParser) -> None:
    """Declare the action's inputs."""
    add = parser.add_argument
    add("library", type=Path, metavar="LIBRARY", help="a built library, or with -o a folder of cases")
    add("images", type=Path, nargs="+", metavar="IMAGE", help="the scan; one file for each channel")
    add("labels", type=Path, metavar="LABELS", help="its label map, .seg.nrrd, DICOM outlines or folder of masks")
    add("--name", help="the case's name; '' has it numbered. Default: that of a label file that is not DICOM.")
    add("--known", type=Path, metavar="MASK", help="the case was outlined only where this image is not 0")
    add("--presegmented", action="store_true", help="record that the labels began as PriorSeg's result")
    add("--completed", action="store_true", help="with --presegmented: they were checked since, and so may teach")
    add("-o", "--output", type=Path, metavar="LIBRARY", help="add to a built copy in this new folder")
    add("--quick", action="store_true", help="do not learn from the cases, which takes most of the time")

    answer = parser.add_argument_group("answers", "Segments and structures are given by name or by value.").add_argument
    pair = ("SEGMENT", "STRUCTURE")
    answer("--match", nargs=2, action="append", default=[], metavar=pair, help="this segment is that structure")
    answer("--new", action="append", default=[], metavar="SEGMENT", help="this segment is a new structure")
    answer("--leave-out", action="append", default=[], metavar="SEGMENT", help="do not store this segment")
    answer("--accept", action="store_true", help="add the case as is proposed, whatever else is asked")
    same = parser.add_mutually_exclusive_group().add_argument
    text = "if the library has this scan already,"
    same("--replace", dest="same_scan", action="store_const", const="replace", help=f"{text} replace its outline")
    same("--keep-both", dest="same_scan", action="store_const", const="keep", help=f"{text} keep both outlines")
    parser.set_defaults(run=_add, same_scan="refuse")


def _add(args: argparse.Namespace) -> int:
    """Add the case, or show what must be answered first."""
    from priorseg.io import CaseFiles, case_name, read_case
    from priorseg.io.segmentations import is_dicom_outline
    from priorseg.library import add_to_library, describe_learning, learn

    library = options.library_of(args)
    if library.store is None and args.output is None:
        raise InputError(
            f"{args.library}: a folder of cases is never changed; give -o for a built copy with the new case"
        )
    is_dicom = is_dicom_outline(args.labels)  # such a file's name often holds the patient's ID
    default = "" if is_dicom or args.labels.is_dir() else case_name(args.labels)
    name = default if args.name is None else args.name.strip()
    case = read_case(CaseFiles(name, tuple(args.images), args.labels, args.known))
    matches: dict[str, str | Unlisted] = dict(args.match)
    matches |= dict.fromkeys(args.new, Unlisted.NEW) | dict.fromkeys(args.leave_out, Unlisted.LEFT_OUT)
    answers = AddOptions(
        args.presegmented, matches, args.accept, args.same_scan, only_listed=is_dicom, completed=args.completed
    )
    had_learned = _has_learned(args.library)
    chose_not_to_learn = library.store is not None and not had_learned and describe_learning(library).can_learn
    console.set_up(args.threads)
    try:
        with console.progress_bar() as progress:
            library, report = add_to_library(
                library,
                case,
                answers,
                new_folder=args.output,
                learning=not args.quick and not has_pytorch(),
                progress=progress,
            )
    except AlreadyInLibrary as error:
        raise InputError(f"{args.images[0]}: {error}; give --replace or --keep-both") from error
    except OpenQuestions as error:
        _show_matches(error.review.matches, "Proposed:")
        advice = "To add it as proposed give --accept, or say otherwise with --match, --new and --leave-out"
        raise InputError(f"{args.labels}: {error}. {advice}") from error
    _show_matches(report.matches, "Matched:")
    for remark in (*report.notes, *report.problems):
        console.say(f"case {remark}")
    replaced = f", in place of {', '.join(report.replaced)}" if report.replaced else ""
    console.show(f"Added {', '.join(report.names)}{replaced}")
    console.show(f"{args.output or args.library}: {console.counted(len(library.names), 'case')}")
    # The case is stored by now, so interrupting what follows loses nothing.
    learning, may_learn = describe_learning(library), not args.quick and (args.output or not chose_not_to_learn)
    if may_learn and learning.can_learn and learning.waiting and has_pytorch():
        with console.progress_bar() as progress:
            library = learn(library, minutes=args.minutes, seed=args.seed, progress=progress)
    elif args.output is None:
        _say_if_retired(args.library, had_learned)
    if not args.quick:
        _show_learning(library)
    return console.ALL_WELL


def _show_matches(matches: Sequence[SegmentMatch], heading: str) -> None:
    console.show(heading, *(f"{'?' if match.is_question else ' '} {match}" for match in matches))


def _declare_structure_actions(actions: argparse._SubParsersAction) -> None:
    """Declare the actions."""

    def action(name: str, text: str) -> argparse.ArgumentParser:
        parser = actions.add_parser(name, help=text)
        parser.add_argument("library", type=Path, metavar="LIBRARY")
        parser.set_defaults(run=_change_structures, action=name, parser=parser)
        return parser

    action("structures", "list the structures, with their colours, codes and sides")

    add = action("edit", "rename, recolour or code a structure of a built library").add_argument
    add("structure", metavar="STRUCTURE", help=_STRUCTURE)
    add("--name", help="its new name, with its side if it has one")
    add("--color", type=_color, metavar="RRGGBB", help="its new colour, in hexadecimal")
    add("--code", metavar="SCHEME:VALUE:MEANING", help="such as 'SCT:45289007:Parotid gland', or '' for none")
    add("--missing", choices=_MISSING, help="whether a case without it votes against it, or has no say")

    merge = action("merge", "have structures count as another from now on")
    merge.add_argument("--into", required=True, metavar="STRUCTURE", help="the one that stays")
    drop, restore = action("drop", "leave structures out of results"), action("restore", "undo a merge or a drop")
    for parser in (merge, drop, restore):
        parser.add_argument("structures", nargs="+", metavar="STRUCTURE", help=_STRUCTURE)


def _change_structures(args: argparse.Namespace) -> int:
    from priorseg import library as libraries

    library = libraries.open_library(args.library)
    with console.progress_bar() as progress:
        if args.action == "edit":
            changes = {"name": args.name, "color": args.color, "code": args.code}
            changes["absent_if_missing"] = _MISSING.get(args.missing)
            if all(change is None for change in changes.values()):
                args.parser.error("give --name, --color, --code or --missing")
            library = libraries.edit_structure(library, args.structure, progress=progress, **changes)
        elif args.action == "merge":
            library = libraries.merge_structures(library, args.structures, args.into, progress=progress)
        elif args.action == "drop":
            library = libraries.drop_structures(library, args.structures, progress=progress)
        elif args.action == "restore":
            library = libraries.restore_structures(library, args.structures, progress=progress)
    _show_structures(library)
    return console.ALL_WELL


def _show_structures(library: Library) -> None:
    from priorseg.library import list_structures

    if library.store is None:
        console.set_up(None)
    rows = [("Value", "Structure", "Side", "Colour", "Code", "Cases", "In the others")]
    with console.progress_bar() as progress:
        for row in list_structures(library, progress=progress):
            color = bytes(round(255 * part) for part in row.color).hex()
            others = "" if row.cases == len(library.names) else "absent" if row.absent_if_missing else "not outlined"
            name = f"{row.name} ({row.retired})" if row.retired else row.name
            rows.append(
                (str(row.value), name, row.side, color, row.code, str(row.cases), "" if row.retired else others)
            )
    console.show(*console.aligned(rows, names=len(rows[0])))


def _color(text: str) -> tuple[float, ...]:
    if not re.fullmatch("#?[0-9a-fA-F]{6}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a colour such as ff8000")
    return tuple(part / 255 for part in bytes.fromhex(text.removeprefix("#")))
