"""Run a cohort on a Dask cluster whose machines all see the same files."""

from __future__ import annotations

import os
import threading
from asyncio import CancelledError
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from priorseg import __version__
from priorseg.cohort.entries import Entry
from priorseg.cohort.ledger import Ledger
from priorseg.cohort.records import Record
from priorseg.cohort.running import attempt, errored
from priorseg.errors import InputError
from priorseg.progress import SILENT, Progress

if TYPE_CHECKING:
    from priorseg.cohort.records import Work

_CONNECT_SECONDS, _POLL_SECONDS = 10, 0.5
_prepared: dict[str, Work] = {}  # in a worker: the latest run's method, with its library or model open
_lock = threading.Lock()


def on_cluster(
    address: str, prepare: Callable[[], Work], entries: Sequence[Entry], ledger: Ledger | None, progress: Progress
) -> Iterator[Record]:
    """The runner that hands each scan to the scheduler at `address`. Each worker calls `prepare` once.

    Dask gives the scans of a worker that dies to the others. A scan that keeps killing workers is reported as an error.
    """
    try:
        from distributed import Client, wait
    except ImportError:
        raise InputError('--scheduler needs Dask; in the checkout, run: pip install ".[cluster]"') from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there ({error})") from error
    with client:
        run = os.urandom(8).hex()
        pending = {client.submit(_work, run, __version__, prepare, item, ledger, pure=False): item for item in entries}
        while pending:
            done = len(entries) - len(pending)
            waiting = "" if client.nthreads() else "; waiting for workers"
            progress.update(done / len(entries), f"{done} of {len(entries)} scans{waiting}")
            with suppress(TimeoutError), client.as_current():
                wait(list(pending), _POLL_SECONDS, "FIRST_COMPLETED")
            for future in [future for future in pending if future.done()]:
                yield _record(future, pending.pop(future))


def _record(future: Any, entry: Entry) -> Record:
    try:
        return future.result()
    except InputError as error:
        return errored(entry, f"on the cluster: {error}")
    except (Exception, CancelledError) as error:
        return errored(entry, f"the cluster could not do this scan ({type(error).__name__}: {error})")


def _work(run: str, version: str, prepare: Callable[[], Work], entry: Entry, ledger: Ledger | None) -> Record:
    if version != __version__:
        raise InputError(f"a worker has PriorSeg {__version__}, but the command has {version}")
    with _lock:
        if run not in _prepared:
            _prepared.clear()
            _prepared[run] = prepare()
        work = _prepared[run]
    return attempt(entry, work, ledger, SILENT)
