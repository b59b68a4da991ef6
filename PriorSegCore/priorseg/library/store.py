"""The folder of a built library. docs/formats.md describes it.

Each case is a folder of its own that appears or goes by one rename, so no index can fall out of step with the cases,
and two programs may add cases at once.
"""

from __future__ import annotations

import hashlib
import json
import math
import operator
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import SimpleITK as sitk

from priorseg import __version__
from priorseg.errors import InputError
from priorseg.io import atomic_path
from priorseg.io.confinement import inside, read_json
from priorseg.library.atlas import Member
from priorseg.library.knowledge import Knowledge
from priorseg.registration.anatomy import Anatomy
from priorseg.sampling import Volume, Warp
from priorseg.sampling.arrays import (
    Arrays,
    finite,
    open_arrays,
    pack_image,
    pack_volume,
    stored_shape,
    unpack_image,
    unpack_volume,
    write_arrays,
)
from priorseg.segmentation import Case, Segment, Segmentation

FORMAT, VERSION = "priorseg-library", 1
_MANIFEST = "library.json"
_ALIGNMENT, _MIRRORED = "alignment.npz", "mirrored.npz"


@dataclass(frozen=True)
class Entry:
    """What is known of a case without reading its voxels.

    `outlined` indexes the `segments` that are not empty. `score` is that of its alignment with the template, and
    `presegmented` says that its outlines began as this product's own result.
    """

    name: str
    segments: tuple[Segment, ...]
    outlined: tuple[int, ...]
    layers: int
    score: float
    presegmented: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Entry:
        """The reverse of `dataclasses.asdict` after a trip through JSON. Raises `ValueError` or `TypeError`."""
        segments, outlined = tuple(map(Segment.from_json, fields["segments"])), tuple(fields["outlined"])
        fields = fields | {"segments": segments, "outlined": outlined}
        entry = cls(**fields)
        if not entry.name or not outlined:
            raise ValueError("it has no name or no outlines")
        if not all(0 <= operator.index(index) < len(segments) for index in outlined):
            raise ValueError("it lists a segment that it lacks")
        if max(segment.layer for segment in segments) >= operator.index(entry.layers) or not math.isfinite(entry.score):
            raise ValueError("its layers or its score are impossible")
        return entry

    @property
    def outlined_segments(self) -> tuple[Segment, ...]:
        """The segments that are not empty."""
        return tuple(self.segments[index] for index in self.outlined)


@dataclass(frozen=True)
class Alignment:
    """The warp from the template to a case, and a small copy of the case's image laid over the template."""

    warp: Warp
    thumbnail: Volume
    score: float


def is_built(folder: Path) -> bool:
    """Whether `folder` is a built library."""
    return os.path.isfile(folder / _MANIFEST)  # noqa: PTH113 (unlike Path.is_file, it never raises)


def _holds_labels(layer: sitk.Image) -> bool:
    return layer.GetNumberOfComponentsPerPixel() == 1 and "integer" in layer.GetPixelIDTypeAsString()


class Store:
    """A built library's folder. Files are read when needed, and one that is damaged then raises `InputError`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with self._reading(folder / _MANIFEST) as path:
            manifest = read_json(path)
            if manifest["format"] != FORMAT:
                raise InputError(f"{path}: does not describe a PriorSeg library")
            if manifest["version"] > VERSION:
                raise InputError(f"{folder}: has format version {manifest['version']}; update PriorSeg to open it")
        entries = [self._read_entry(path) for path in sorted(folder.glob("cases/[!.]*/"))]
        self.entries = {entry.name: entry for entry in entries}

    @classmethod
    def create(cls, folder: Path, template: Anatomy) -> Store:
        """Start a library without cases in a new folder."""
        (folder / "cases").mkdir(parents=True)
        write_arrays(folder / "template.npz", template.to_arrays())
        manifest = {"format": FORMAT, "version": VERSION, "written_by": __version__}
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
        return cls(folder)

    @cached_property
    def template(self) -> Anatomy:
        """The mean anatomy that every case is aligned with."""
        with self._arrays(self.folder / "template.npz") as arrays:
            return Anatomy.from_arrays(arrays)

    @cached_property
    def knowledge(self) -> Knowledge:
        """What was learned from the cases when the library was built."""
        with self._reading(self.folder / "learned.json") as path:
            fields = read_json(path)
            if fields["strength"] is None:
                return Knowledge.from_stored(fields, {}, 0)
            with self._arrays(self.folder / "corrector.npz") as arrays:
                return Knowledge.from_stored(fields, arrays, len(self.template.detail.array))

    @property
    def typical_score(self) -> float:
        """The median score of the cases' alignments with the template."""
        return median(entry.score for entry in self.entries.values())

    def write_knowledge(self, knowledge: Knowledge) -> None:
        """Store what has been learned. This is part of building, before anybody else can see the folder."""
        fields, arrays = knowledge.stored()
        (self.folder / "learned.json").write_text(json.dumps(fields, indent=1), "utf-8")
        if arrays:
            write_arrays(self.folder / "corrector.npz", arrays)
        self.__dict__["knowledge"] = knowledge

    def read_case(self, name: str) -> Case:
        """A case as it was stored."""
        entry = self.entries[name]
        with self._arrays(self._case_folder(name) / "voxels.npz") as arrays:
            layers = tuple(unpack_image(f"layer{layer}", arrays) for layer in range(entry.layers))
            if any(layer.GetSize() != layers[0].GetSize() or not _holds_labels(layer) for layer in layers):
                raise ValueError("its layers are not label maps of one size")
            return Case(name, unpack_image("image", arrays), Segmentation(layers, entry.segments))

    def read_shape(self, name: str) -> tuple[int, ...]:
        """The (k, j, i) size of a case's image, without reading its voxels."""
        with self._reading(self._case_folder(name) / "voxels.npz") as path:
            return stored_shape(path, "image")[:3]

    def read_warp(self, member: Member) -> Warp:
        """The warp from the template to a case."""
        with self._arrays(self._alignment_file(member)) as arrays:
            displacement = unpack_volume("displacement", arrays)
            finite(displacement.array, (3, *displacement.grid.shape))
            return Warp(finite(arrays["matrix"], (4, 4)), displacement)

    def read_thumbnail(self, member: Member) -> Volume:
        """A small copy of a case's image laid over the template."""
        with self._arrays(self._alignment_file(member)) as arrays:
            return unpack_volume("thumbnail", arrays)

    def add(self, case: Case, entry: Entry, alignments: Sequence[Alignment]) -> None:
        """Store a copy of a case without its files' metadata, with its alignment and perhaps its mirror image's."""
        with atomic_path(self._case_folder(case.name)) as folder:
            folder.mkdir()
            voxels = pack_image("image", case.image)
            for number, layer in enumerate(case.segmentation.layers):
                voxels |= pack_image(f"layer{number}", layer)
            write_arrays(folder / "voxels.npz", voxels, compress=True)
            for file, alignment in zip((_ALIGNMENT, _MIRRORED), alignments, strict=False):
                arrays = pack_volume("displacement", alignment.warp.displacement) | {"matrix": alignment.warp.matrix}
                write_arrays(folder / file, arrays | pack_volume("thumbnail", alignment.thumbnail))
            (folder / "case.json").write_text(json.dumps(asdict(entry), indent=1), "utf-8")
        self.entries[entry.name] = entry

    def remove(self, name: str) -> None:
        """Delete the library's copy of a case."""
        folder = self._case_folder(name)
        try:
            shutil.rmtree(folder.rename(folder.with_name(f".removed-{os.urandom(8).hex()}")))
        except OSError as error:
            raise InputError(f"{folder}: cannot be removed ({error.strerror})") from error
        del self.entries[name]

    def _alignment_file(self, member: Member) -> Path:
        return self._case_folder(member.name) / (_MIRRORED if member.mirrored else _ALIGNMENT)

    def _case_folder(self, name: str) -> Path:
        # A case's name is the user's text, so it never becomes part of a path.
        digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
        return inside(self.folder, self.folder / "cases" / digest[:16])

    def _read_entry(self, folder: Path) -> Entry:
        with self._reading(folder / "case.json") as path:
            entry = Entry.from_json(read_json(path))
            if self._case_folder(entry.name) != folder:
                raise ValueError("it does not describe this folder")
            return entry

    @contextmanager
    def _reading(self, path: Path) -> Iterator[Path]:
        try:
            yield inside(self.folder, path)
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(f"{path}: the library is damaged ({error}); build it again") from error

    @contextmanager
    def _arrays(self, path: Path) -> Iterator[Arrays]:
        with self._reading(path), open_arrays(path) as arrays:
            yield arrays
