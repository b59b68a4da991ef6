"""`priorseg library`: build, change and inspect libraries."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from priorseg.cli import console, options
from priorseg.errors import InputError


def add_parser(commands: argparse._SubParsersAction) -> None:
    """Declare the command and its actions."""
    parser = commands.add_parser("library", help="build, change or inspect a library of outlined cases")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    build = actions.add_parser("build", help="prepare a folder of cases, for more accurate and quicker results")
    build.add_argument("library", type=Path, metavar="DIR", help="a folder of cases; it is not changed")
    build.add_argument("-o", "--output", type=Path, required=True, metavar="LIBRARY", help="a new folder")
    build.add_argument("--quick", action="store_true", help="do not learn from the cases, which takes most of the time")
    build.set_defaults(run=_build)

    add = actions.add_parser("add", help="add an outlined case")
    add.add_argument("library", type=Path, metavar="LIBRARY", help="a built library, or with -o a folder of cases")
    add.add_argument("images", type=Path, nargs="+", metavar="IMAGE", help="the scan; one file for each channel")
    add.add_argument("labels", type=Path, metavar="LABELS", help="its label map or .seg.nrrd")
    add.add_argument("--name", help="the case's name. Default: that of the labels' file.")
    add.add_argument("--presegmented", action="store_true", help="record that the labels began as PriorSeg's result")
    add.add_argument("-o", "--output", type=Path, metavar="LIBRARY", help="add to a built copy in this new folder")
    add.set_defaults(run=_add)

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
    for action in (build, add, info):
        options.add_threads(action)


def _build(args: argparse.Namespace) -> int:
    from priorseg.library import build_library, open_library

    library = open_library(args.library)
    console.set_up(args.threads)
    with console.progress_bar() as progress:
        built = build_library(library, args.output, not args.quick, progress)
    return _done(args.output, len(built.names))


def _add(args: argparse.Namespace) -> int:
    from priorseg.io import CaseFiles, case_name, read_case
    from priorseg.library import add_case, build_library, open_library
    from priorseg.library.checking import stored_remarks

    library = open_library(args.library)
    if library.store is None and args.output is None:
        raise InputError(
            f"{args.library}: a folder of cases is never changed; give -o for a built copy with the new case"
        )
    case = read_case(CaseFiles(args.name or case_name(args.labels), tuple(args.images), args.labels))
    console.set_up(args.threads)
    with console.progress_bar() as progress:
        if args.output is None:
            library = add_case(library, case, args.presegmented, progress)
        else:
            library = build_library(library.with_case(case, args.presegmented), args.output, progress=progress)
    for remark in stored_remarks(library).get(case.name, []):
        console.say(f"case {case.name}: {remark}")
    return _done(args.output or args.library, len(library.names))


def _remove(args: argparse.Namespace) -> int:
    from priorseg.library import open_library, remove_cases

    return _done(args.library, len(remove_cases(open_library(args.library), args.names).names))


def _info(args: argparse.Namespace) -> int:
    from priorseg.library import check_library, find_suspects, open_library

    library = open_library(args.library)
    console.set_up(args.threads)
    with console.progress_bar() as progress:
        contents = check_library(library, progress.part(0, 0.2 if args.labels else 1))
        if args.labels:
            contents = replace(contents, faults=contents.faults | find_suspects(library, progress.part(0.2, 1)))
    kind = "a built library" if library.store else "a folder"
    lines = [f"{args.library}: {kind} of {console.counted(len(library.names), 'case')}"]
    lines += ["Structures", *(f"  {segment.value:>5}  {segment.title}" for segment in contents.segments), "Cases"]
    lines += [f"  {name}{': ' * bool(remarks)}{'; '.join(remarks)}" for name, remarks in contents.remarks.items()]
    print("\n".join(map(console.one_line, lines)))
    return console.ALL_WELL


def _export(args: argparse.Namespace) -> int:
    from priorseg.library import export_cases, open_library

    library = open_library(args.library)
    with console.progress_bar() as progress:
        export_cases(library, args.output, progress)
    return _done(args.output, len(library.names))


def _done(folder: Path, cases: int) -> int:
    print(console.one_line(f"{folder}: {console.counted(cases, 'case')}"))
    return console.ALL_WELL
