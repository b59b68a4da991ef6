"""PriorSeg's own stored formats, and the one check of their manifests. This does not import SimpleITK."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from priorseg import __version__
from priorseg.errors import InputError
from priorseg.io.input_files import MAX_TEXT_BYTES, read_text
from priorseg.io.outputs import atomic_path


@dataclass(frozen=True)
class StoredFormat:
    """A kind of stored folder or archive, whose `manifest` states its `name` and its `version`.

    `damage` and `remedy` are the two halves of the message on one that cannot be parsed.
    """

    name: str
    version: int
    manifest: str
    damage: str
    remedy: str

    def is_folder(self, folder: Path) -> bool:
        """Whether `folder` has this format's manifest. It never raises, whatever text the path was made of."""
        return os.path.isfile(folder / self.manifest)  # noqa: PTH113

    def header(self) -> dict[str, Any]:
        """The fields that a new manifest begins with."""
        return {"format": self.name, "version": self.version, "written_by": __version__}

    def check(self, manifest: Mapping[str, Any], path: Path) -> None:
        """Refuse the manifest of `path` if it has another format or a later version. Call it within `reading`."""
        if manifest["format"] != self.name:
            raise ValueError("it has another format")
        if manifest["version"] > self.version:
            raise InputError(f"{path}: has format version {manifest['version']}; update PriorSeg to open it")

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Turn whatever a missing or malformed part raises into one `InputError` that names `path`."""
        try:
            yield
        except InputError:
            raise
        except PermissionError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror})") from error
        except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"{path}: {self.damage} ({error}); {self.remedy}") from error


LIBRARY = StoredFormat("priorseg-library", 2, "library.json", "the library is damaged", "build it again")
ATLAS = StoredFormat("priorseg-atlas", 1, "atlas.json", "the atlas is missing or damaged", "make it again")
SHAPE_MODEL = StoredFormat(
    "priorseg-shape-model", 1, "manifest", "is not a shape model, or is damaged", "train it again"
)
REVIEW = StoredFormat("priorseg-review", 1, ".review", "the review is damaged", "review the result again")
WORKLIST = StoredFormat("priorseg-worklist", 1, "worklist.json", "the place in the worklist is damaged", "delete it")


def read_json(path: Path) -> Any:
    """The content of a JSON file. Raises `ValueError` if it is not JSON, or is too large or too deeply nested."""
    return parse_json(read_text(path))


def parse_json(text: str | bytes) -> Any:
    """As `read_json`, for text that was stored inside an archive."""
    if len(text) > MAX_TEXT_BYTES:
        raise ValueError("its manifest is too long")
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def write_json(fields: Mapping[str, Any], path: Path) -> None:
    """Write a JSON file atomically."""
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(fields, indent=1), "utf-8")
