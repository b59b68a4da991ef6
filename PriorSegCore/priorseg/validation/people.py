"""Say which cases show the same person, so that they never help one another."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from priorseg.errors import InputError
from priorseg.io import case_name


def people_by_pattern(names: Sequence[str], pattern: str) -> dict[str, str]:
    """Each case's person: what a regular expression, or its first group, finds in the case's name."""
    try:
        matches = {name: re.search(pattern, name) for name in names}
    except re.error as error:
        raise InputError(f"{pattern}: is not a regular expression ({error})") from error
    people = {name: match[min(match.re.groups, 1)] for name, match in matches.items() if match}
    if missed := [name for name in names if not people.get(name)]:
        raise InputError(f"the pattern {pattern} finds no person in the name of case {missed[0]}")
    return people


def read_people(names: Sequence[str], path: str | Path) -> dict[str, str]:
    """Each case's person, from a CSV file with the case in its first column and the person in its second.

    A header is optional. A case may be given by its file's name. Every case must be listed, as a forgotten one would
    help its own person unnoticed.
    """
    try:
        lines = Path(path).read_text("utf-8-sig").splitlines()
        delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path}: is not a UTF-8 table; save it as CSV UTF-8") from error
    known = {_key(name): name for name in names} | {name: name for name in names}
    people: dict[str, str] = {}
    for case, person in (row[:2] for row in rows if len(row) > 1 and row[0] and row[1]):
        name = known.get(case) or known.get(_key(case)) or known.get(_key(case_name(case)))
        if name is not None and people.setdefault(name, _key(person)) != _key(person):
            raise InputError(f"{path}: gives case {name} to two people")
    if missed := [name for name in names if name not in people]:
        others = f" and {len(missed) - 1} more" * (len(missed) > 1)
        raise InputError(f"{path}: names no person for case {missed[0]}{others}; it needs the columns case and person")
    return people


def _key(text: str) -> str:
    """The same for the ways in which a spreadsheet may show a name: 007 as 7, or another letter case."""
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return text.lstrip("0") or "0" if text.isdigit() else text
