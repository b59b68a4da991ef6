"""Many scans in one run, here or on a Dask cluster, with one table of volumes and reliability."""

from typing import TYPE_CHECKING

from priorseg import lazy

if TYPE_CHECKING:
    from priorseg.cohort.folders import segment_folder
    from priorseg.cohort.records import Record

__all__ = ["Record", "segment_folder"]
__getattr__ = lazy.exports(__name__, segment_folder="folders", Record="records")
