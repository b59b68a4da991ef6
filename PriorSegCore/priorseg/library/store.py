"""The folder of a built library: its manifest, its template, what was learned, and its cases.

Each case is a folder of its own that appears by one rename, so no index can fall out of step with the cases. Whatever
changes an existing library does so within `transactions.changing`.
"""

from __future__ import annotations

import hashlib
import math
import operator
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import SimpleITK as sitk

from priorseg.errors import InputError
from priorseg.fusion.corrector import FEATURES_VERSION, Corrector, feature_count
from priorseg.geometry.size_units import NO_SLICE_DISTANCE
from priorseg.io import atomic_path
from priorseg.io.confinement import inside
from priorseg.io.manifests import LIBRARY, read_json, write_json
from priorseg.learning.mlp import pack_networks, unpack_networks
from priorseg.library import learned_model, yardstick
from priorseg.library.atlas import Member
from priorseg.library.learned_model import LearnedModel
from priorseg.library.structure_list import CaseStructures, ListedStructure, StructureList
from priorseg.library.witness_weights import EVIDENCE, SIGNS
from priorseg.library.yardstick import Yardstick
from priorseg.registration.registration_image import RegistrationImage
from priorseg.sampling import Volume, Warp
from priorseg.sampling.npz import (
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
from priorseg.segments.matching import is_ignore
from priorseg.segments.segmentation import Case, Segment, Segmentation

_CASE_ID = re.compile("[0-9a-f]{16}")
_NO_SLICE_DISTANCE_ARRAY = "no_slice_distance"  # in voxels.npz, as earlier releases refuse new fields in case.json
NETWORK, CORRECTOR, YARDSTICK = "network.npz", "corrector.npz", "yardstick.npz"
TEMPLATE, ALIGNMENTS = "template", ("alignment", "mirrored")  # the stems of the files that a new template replaces


@dataclass(frozen=True)
class TemplateRecord:
    """Which files hold the template and the alignments to it, and what it was made from.

    `cases` are the IDs of those whose scans are in it, or None if that is not known. `structures` are the IDs of those
    that its box is sure to hold.
    """

    generation: int = 0
    cases: tuple[str, ...] | None = None
    structures: tuple[int, ...] = ()

    def file(self, stem: str) -> str:
        """The name of this generation's template or alignment file."""
        return f"{stem}-{self.generation}.npz" if self.generation else f"{stem}.npz"


@dataclass(frozen=True)
class Manifest:
    """The contents of `library.json`.

    `structures` is None in version 1. `removed` are the IDs of cases whose folders have still to be deleted.
    """

    structures: tuple[ListedStructure, ...] | None
    template: TemplateRecord
    removed: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Manifest:
        """Raises `InputError` for another format or a later version, and the usual errors for damage."""
        fields = read_json(path)
        LIBRARY.check(fields, path.parent)
        if fields["version"] < 2:
            return cls(None, TemplateRecord())
        template = fields["template"]
        record = TemplateRecord(
            abs(operator.index(template["generation"])),
            None if template["cases"] is None else _case_ids(template["cases"]),
            tuple(map(operator.index, template["structures"])),
        )
        return cls(tuple(map(ListedStructure.from_json, fields["structures"])), record, _case_ids(fields["removed"]))

    def write(self, path: Path) -> None:
        """Replace the file atomically."""
        write_json(LIBRARY.header() | asdict(self), path)


def _case_ids(texts: list[str]) -> tuple[str, ...]:
    if not all(map(_CASE_ID.fullmatch, texts)):
        raise ValueError("it lists a case by something other than its ID")
    return tuple(texts)


@dataclass(frozen=True)
class LearnedState:
    """What building a library learns from its cases: which structures mirror which, and the corrector.

    Structures are given by their IDs in the library's list; cases added since may have brought more.

    `mirror` gives the structure that each becomes in a mirror image, and is empty if the cases must not be mirrored.
    `classes` lists the structures of each class that `corrector` knows. A corrector that was trained on other features
    than today's is not loaded, and `is_corrector_outdated` then says so. It is stored with the IDs of the cases that it
    was `taught_by`.
    """

    mirror: tuple[tuple[int, int], ...] = ()
    classes: tuple[tuple[int, ...], ...] = ()
    corrector: Corrector | None = None
    is_corrector_outdated: bool = False
    taught_by: tuple[str, ...] = ()

    def class_numbers(self, structures: StructureList) -> dict[frozenset[int], int]:
        """The corrector's number for each class of today's structures. It knows none that were merged since."""
        today = structures.index_of_id
        groups = [frozenset(today.get(own, -1) for own in group) for group in self.classes]
        counts = Counter(groups)
        return {group: number for number, group in enumerate(groups) if counts[group] == 1}

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What goes into a JSON file, and the corrector's arrays."""
        fields: dict[str, Any] = {
            "mirror": self.mirror,
            "classes": self.classes,
            "strength": None if self.corrector is None else self.corrector.strength,
            "corrector_version": FEATURES_VERSION,
            "taught_by": self.taught_by,
        }
        if (corrector := self.corrector) is None:
            return fields, {}
        networks = pack_networks(corrector.networks, (len(corrector.networks),))
        return fields, networks | {"pairs": corrector.pairs, "offsets": corrector.offsets}

    @classmethod
    def from_stored(cls, fields: dict[str, Any], arrays: Arrays, channels: int) -> LearnedState:
        """The reverse of `stored`, for images with so many channels. Raises `ValueError` if the parts do not fit."""
        corrector = None
        if arrays:
            pairs, (folds, _, _) = arrays["pairs"], arrays["second"].shape
            if not (folds and pairs.size and 0 <= fields["strength"] <= 1):
                raise ValueError("the corrector is empty")
            corrector = Corrector(
                pairs.ravel().astype(np.int64),
                finite(arrays["offsets"], (pairs.size,)).astype(np.float32),
                tuple(unpack_networks(arrays, (folds,), feature_count(channels), pairs.size)),
                fields["strength"],
            )
        return cls(
            tuple((int(own), int(partner)) for own, partner in fields["mirror"]),
            tuple(tuple(map(int, group)) for group in fields["classes"]),
            corrector,
        )


@dataclass(frozen=True)
class StoredCase:
    """What is known of a case without reading its voxels.

    `outlined` indexes the `segments` that are not empty. `score` is that of its alignment with the template, and
    `presegmented` says that its outlines began as this product's own result. `structures` gives each segment's ID in
    the library's list. An empty segment has one only if the case is known not to have that structure. `completed` says
    that the user has checked a pre-segmented case.
    """

    name: str
    segments: tuple[Segment, ...]
    outlined: tuple[int, ...]
    layers: int
    score: float
    presegmented: bool = False
    structures: tuple[int | None, ...] = ()
    completed: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> StoredCase:
        """The reverse of `dataclasses.asdict` after a trip through JSON. Raises `ValueError` or `TypeError`."""
        segments, outlined = tuple(map(Segment.from_json, fields["segments"])), tuple(fields["outlined"])
        structures = tuple(None if own is None else operator.index(own) for own in fields.get("structures", ()))
        fields = fields | {"segments": segments, "outlined": outlined, "structures": structures}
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
        """The segments that are structures and are not empty."""
        return tuple(self.segments[index] for index in self.outlined if not is_ignore(self.segments[index]))

    def with_structures(self, structures: CaseStructures) -> StoredCase:
        """The entry with these IDs for its segments."""
        ids = {**structures.absent, **structures.outlined}
        return replace(self, structures=tuple(map(ids.get, self.segments)))

    def case_structures(self, count: int) -> CaseStructures:
        """The reverse of `with_structures`, for a list of so many structures. Raises `ValueError` or `LookupError`."""
        ids = {item: own for item, own in zip(self.segments, self.structures, strict=True) if own is not None}
        if not all(0 <= own < count for own in ids.values()):
            raise ValueError(f"case {self.name} has a structure that is not listed")
        outlined = {segment: ids.pop(segment) for segment in self.outlined_segments}
        return CaseStructures(outlined, ids)


@dataclass(frozen=True)
class Alignment:
    """The warp from the template to a case, and a small copy of the case's image laid over the template."""

    warp: Warp
    thumbnail: Volume
    score: float


def case_id(name: str) -> str:
    """The name of a case's folder. A case's own name is the user's text, so it never becomes part of a path."""
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:16]


def _holds_labels(layer: sitk.Image) -> bool:
    return layer.GetNumberOfComponentsPerPixel() == 1 and "integer" in layer.GetPixelIDTypeAsString()


class Store:
    """A built library's folder. Files are read when needed, and one that is damaged then raises `InputError`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._opened = folder, _last_change(folder)
        with self._reading(folder / LIBRARY.manifest) as path:
            self.manifest = Manifest.read(path)
        folders = [path for path in sorted(folder.glob("cases/[!.]*/")) if path.name not in self.manifest.removed]
        self.entries = {entry.name: entry for entry in map(self._read_entry, folders)}

    @classmethod
    def create(
        cls, folder: Path, template: RegistrationImage, record: TemplateRecord, structures: Sequence[ListedStructure]
    ) -> Store:
        """Start a library without cases in a new folder."""
        (folder / "cases").mkdir(parents=True)
        write_arrays(folder / record.file(TEMPLATE), template.to_arrays())
        Manifest(tuple(structures), record).write(folder / LIBRARY.manifest)
        return cls(folder)

    @cached_property
    def template(self) -> RegistrationImage:
        """The mean anatomy that every case is aligned with."""
        with self._arrays(self.folder / self.manifest.template.file(TEMPLATE)) as arrays:
            return RegistrationImage.from_arrays(arrays)

    @property
    def template_structures(self) -> Collection[int]:
        """The IDs of the structures that the template's box is sure to hold."""
        is_listed = self.manifest.structures is not None
        return self.manifest.template.structures if is_listed else range(len(self.learned_segments))

    def structure_list(self) -> StructureList | None:
        """The library's structures, and what each case has of them. Version 1 stores no list."""
        if (listed := self.manifest.structures) is None:
            return None
        with self._reading(self.folder / LIBRARY.manifest):
            cases = {name: entry.case_structures(len(listed)) for name, entry in self.entries.items()}
            return StructureList(listed, cases)

    @cached_property
    def learned_segments(self) -> tuple[Segment, ...]:
        """In version 1, the structures at the time of building."""
        with self._reading(self.folder / "learned.json") as path:
            return tuple(map(Segment.from_json, read_json(path)["segments"]))

    @cached_property
    def learned_state(self) -> LearnedState:
        """What was learned from the cases when the library was built."""
        with self._reading(self.folder / "learned.json") as path:
            fields = read_json(path)
            if fields["strength"] is None:
                return LearnedState.from_stored(fields, {}, 0)
            if fields.get("corrector_version", 1) != FEATURES_VERSION:  # the first release did not record it
                return replace(LearnedState.from_stored(fields, {}, 0), is_corrector_outdated=True)
            with self._arrays(self.folder / CORRECTOR) as arrays:
                return LearnedState.from_stored(fields, arrays, len(self.template.detail.array))

    @cached_property
    def model(self) -> LearnedModel | None:
        """The networks, unless there are none, they are retired, or they are of another version than today's."""
        if self.model_version != learned_model.VERSION:
            return None
        with self._arrays(self.folder / NETWORK) as arrays:
            return LearnedModel.from_arrays(arrays, len(self.template.detail.array))

    @cached_property
    def model_version(self) -> int | None:
        """That of the stored networks, or None if there are none or they are retired."""
        if not os.path.lexists(self.folder / NETWORK):
            return None
        with self._arrays(self.folder / NETWORK) as arrays:
            cases, generation = set(map(case_id, self.entries)), self.manifest.template.generation
            return None if learned_model.is_retired(arrays, cases, generation) else int(arrays["version"])

    @property
    def sound_model(self) -> LearnedModel | None:
        """As `model`, but None if its file is damaged. Learning then makes it anew."""
        with suppress(InputError):
            return self.model
        return None

    @cached_property
    def yardstick(self) -> Yardstick | None:
        """What was found on cases that were left out, unless that is of another version or of a case that is gone."""
        if not os.path.lexists(self.folder / YARDSTICK):
            return None
        with self._arrays(self.folder / YARDSTICK) as arrays:
            if arrays["version"] != yardstick.VERSION:
                return None
            found = Yardstick.from_arrays(arrays, len(SIGNS), len(EVIDENCE))
        return found if set(found.cases) <= set(map(case_id, self.entries)) else None

    def write_yardstick(self, found: Yardstick) -> None:
        """Replace it by one rename."""
        with atomic_path(self.folder / YARDSTICK) as path:
            write_arrays(path, found.to_arrays())
        self.__dict__["yardstick"] = found

    def stamps(self) -> dict[str, tuple[int, int] | None]:
        """For each case's ID, what tells its voxels from those of a case that replaces it."""
        return {case_id(name): _file_stamp(self._case_folder(name) / "voxels.npz") for name in self.entries}

    def write_model(self, model: LearnedModel) -> None:
        """Replace the networks by one rename."""
        with atomic_path(self.folder / NETWORK) as path:
            write_arrays(path, model.to_arrays())
        self.__dict__.update(model=model, model_version=learned_model.VERSION)

    def retire_what_was_learned(self, names: Collection[str]) -> None:
        """Delete the networks, the corrector and the yardstick, unless they are known to owe nothing to these cases."""
        ids, model = set(map(case_id, names)), self.sound_model
        if model is None or not ids.isdisjoint(model.cases):
            (self.folder / NETWORK).unlink(missing_ok=True)
        with self._reading(self.folder / "learned.json") as path:
            fields = read_json(path)
            is_taught = fields["strength"] is not None and not ids.isdisjoint(fields.get("taught_by", ids))
        if is_taught:
            write_json(fields | {"strength": None, "taught_by": []}, path)
        if is_taught or fields["strength"] is None:
            (self.folder / CORRECTOR).unlink(missing_ok=True)
        is_spared = False
        with suppress(InputError):
            is_spared = self.yardstick is not None and ids.isdisjoint(self.yardstick.cases)
        if not is_spared:
            (self.folder / YARDSTICK).unlink(missing_ok=True)

    @property
    def typical_score(self) -> float:
        """The median score of the cases' alignments with the template."""
        return median(entry.score for entry in self.entries.values())

    def write_learned_state(self, learned_state: LearnedState) -> None:
        """Store what has been learned. This is part of building, before anybody else can see the folder."""
        fields, arrays = learned_state.stored()
        write_json(fields, self.folder / "learned.json")
        if arrays:
            write_arrays(self.folder / CORRECTOR, arrays)
        self.__dict__["learned_state"] = learned_state

    def read_case(self, name: str) -> Case:
        """A case as it was stored."""
        entry = self.entries[name]
        with self._arrays(self._case_folder(name) / "voxels.npz") as arrays:
            layers = tuple(unpack_image(f"layer{layer}", arrays) for layer in range(entry.layers))
            if any(layer.GetSize() != layers[0].GetSize() or not _holds_labels(layer) for layer in layers):
                raise ValueError("its layers are not label maps of one size")
            image = unpack_image("image", arrays)
            if _NO_SLICE_DISTANCE_ARRAY in list(arrays):
                image.SetMetaData(NO_SLICE_DISTANCE, "")
            return Case(name, image, Segmentation(layers, entry.segments))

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

    def add(self, case: Case, entry: StoredCase, alignments: Sequence[Alignment]) -> None:
        """Store a copy of a case without its files' metadata, with its alignment and perhaps its mirror image's."""
        with atomic_path(self._case_folder(case.name)) as folder:
            folder.mkdir()
            voxels = pack_image("image", case.image)
            if case.image.HasMetaDataKey(NO_SLICE_DISTANCE):
                voxels[_NO_SLICE_DISTANCE_ARRAY] = np.array([True])
            for number, layer in enumerate(case.segmentation.layers):
                voxels |= pack_image(f"layer{number}", layer)
            write_arrays(folder / "voxels.npz", voxels, compress=True)
            _write_alignments(folder, self.manifest.template, alignments)
            write_json(asdict(entry), folder / "case.json")
        self.entries[entry.name] = entry

    def prepare_template(self, template: RegistrationImage, record: TemplateRecord) -> None:
        """Write the next generation's template. Nothing reads it until `commit` is given its `record`."""
        with atomic_path(self.folder / record.file(TEMPLATE)) as path:
            write_arrays(path, template.to_arrays())

    def prepare_alignments(self, name: str, record: TemplateRecord, alignments: Sequence[Alignment]) -> None:
        """Write a case's alignments to the template of `prepare_template`."""
        _write_alignments(self._case_folder(name), record, alignments)

    def commit(
        self,
        structures: StructureList,
        template: TemplateRecord | None = None,
        removed: Collection[str] = (),
        scores: Mapping[str, float] | None = None,
    ) -> None:
        """Change the list of structures and the template, and remove cases, all by one rename.

        `scores` are those of the alignments to a new template. A library of version 1 becomes one of today's.
        """
        template = template or replace(self.manifest.template, structures=tuple(self.template_structures))
        if removed:  # first, so that no interruption leaves what a case has taught without the case
            self.retire_what_was_learned(removed)
        if template.generation != self.manifest.template.generation:
            (self.folder / NETWORK).unlink(missing_ok=True)
        for name in removed:
            del self.entries[name]
        for name, entry in self.entries.items():
            changed = replace(
                entry.with_structures(structures.cases[name]), score=(scores or {}).get(name, entry.score)
            )
            if changed != entry:
                write_json(asdict(changed), self._case_folder(name) / "case.json")
                self.entries[name] = changed
        self.manifest = Manifest(structures.listed, template, (*self.manifest.removed, *map(case_id, removed)))
        self.manifest.write(self.folder / LIBRARY.manifest)
        self._opened = _last_change(self.folder)
        for cached in ("template", "model", "model_version", "learned_state", "yardstick"):
            self.__dict__.pop(cached, None)

    def _alignment_file(self, member: Member) -> Path:
        return self._case_folder(member.name) / self.manifest.template.file(ALIGNMENTS[member.mirrored])

    def _case_folder(self, name: str) -> Path:
        return inside(self.folder, self.folder / "cases" / case_id(name))

    def _read_entry(self, folder: Path) -> StoredCase:
        with self._reading(folder / "case.json") as path:
            entry = StoredCase.from_json(read_json(path))
            if self._case_folder(entry.name) != folder:
                raise ValueError("it does not describe this folder")
            return entry

    @contextmanager
    def _reading(self, path: Path) -> Iterator[Path]:
        try:
            with LIBRARY.reading(path):
                yield inside(self.folder, path)
        except InputError as error:
            if self._opened != _last_change(self.folder):
                raise InputError(f"{self.folder}: another program changed it meanwhile; run this again") from error
            raise

    @contextmanager
    def _arrays(self, path: Path) -> Iterator[Arrays]:
        with self._reading(path), open_arrays(path) as arrays:
            yield arrays


def _last_change(folder: Path) -> tuple[int, int] | None:
    return _file_stamp(folder / LIBRARY.manifest)


def _file_stamp(path: Path) -> tuple[int, int] | None:
    """What tells a file from the one that replaces it."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _write_alignments(folder: Path, record: TemplateRecord, alignments: Sequence[Alignment]) -> None:
    for stem, alignment in zip(ALIGNMENTS, alignments, strict=False):
        arrays = pack_volume("displacement", alignment.warp.displacement) | {"matrix": alignment.warp.matrix}
        with atomic_path(folder / record.file(stem)) as path:
            write_arrays(path, arrays | pack_volume("thumbnail", alignment.thumbnail))
