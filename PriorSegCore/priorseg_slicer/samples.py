"""The public hippocampus library, downloaded once into the user's folder."""

from __future__ import annotations

from pathlib import Path

from priorseg.errors import InputError
from priorseg.progress import Progress
from priorseg_slicer import storage
from priorseg_slicer.i18n import tr as _
from priorseg_slicer.jobs import Steps
from priorseg_slicer.worker.client import Worker


def fetch_hippocampus(address: str, checksum: str, progress: Progress) -> Steps[tuple[Path, Path]]:
    """The library's folder, and a scan that is not among its cases. This needs no numba.

    A folder that is already there is left as it is, since the user may have added cases to it.
    """
    library = storage.user_folder() / "samples" / "Task04_Hippocampus"
    if not library.exists():
        downloader = Worker()
        try:
            with storage.staging_beside(library) as fresh:
                try:
                    yield from downloader.call(
                        "priorseg_slicer.remote.decathlon:fetch",
                        progress,
                        address=address,
                        checksum=checksum,
                        folder=fresh,
                    )
                finally:
                    downloader.stop()
                yield from storage.move_into_place(fresh, library)
        except OSError as error:
            text = _("The sample data could not be saved in {folder}: {cause}")
            raise InputError(text.format(folder=library.parent, cause=error.strerror)) from error
    scan = min(library.glob("imagesTs/[!.]*.nii.gz"), default=None)
    if scan is None:
        text = _("{folder} has lost its test scans. Delete or rename that folder, and download the sample data again.")
        raise InputError(text.format(folder=library))
    return library, scan
