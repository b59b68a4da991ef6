"""Verify the compressed voxels of NRRD and MetaImage files, whose readers return damaged data without a word."""

from __future__ import annotations

import mmap
import re
import zlib
from pathlib import Path

import SimpleITK as sitk

from priorseg.errors import InputError

# A header that announces compression, up to the first byte of the stream.
_HEADERS = {
    ".nrrd": re.compile(rb"(?:[^\r\n]+\r?\n)*?encoding: (?:gzip|gz)\r?\n(?:[^\r\n]+\r?\n)*\r?\n(?=\x1f\x8b)"),
    ".mha": re.compile(rb"(?:.*\n){0,200}?CompressedData = True\s*\n(?:.*\n){0,9999}?ElementDataFile = LOCAL\r?\n"),
}
_CHUNK = 2**14  # compressed bytes, which expand to 17 MB at most


def check_compressed_voxels(path: Path, image: sitk.Image) -> None:
    """Refuse `image`, as read from `path`, if the file's compressed stream fails its checksum."""
    if (pattern := _HEADERS.get(path.suffix.lower())) is None:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if (header := pattern.match(content)) is None:
            return
        voxels = sitk.GetArrayViewFromImage(image).data
        if content[header.end() : header.end() + 2] == b"\x1f\x8b":
            agrees = content[-8:-4] == zlib.crc32(voxels).to_bytes(4, "little")
        else:
            agrees = content[-4:] == zlib.adler32(voxels).to_bytes(4, "big")
        # A sound file disagrees too if ITK has reordered its bytes or axes.
        if not agrees and not _decompresses(content, header.end(), 2 * voxels.nbytes):
            raise InputError(f"{path}: the file is truncated or damaged; its voxels fail their checksum")


def _decompresses(content: mmap.mmap, start: int, most: int) -> bool:
    stream = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)  # gzip or zlib
    try:
        for position in range(start, len(content), _CHUNK):
            most -= len(stream.decompress(content[position : position + _CHUNK]))
            if stream.eof or most < 0:
                break
    except zlib.error:
        return False
    return stream.eof
