"""Runs in Slicer: answers the calls of `Application` from the ordinary event loop."""

import json
import pkgutil
import sys
import traceback
from pathlib import Path

import qt

FOLDER = Path(sys.argv[1])
sys.path.append(str(Path(__file__).parents[1]))
uncaught = []


def answer():
    request = FOLDER / "request.json"
    if request.exists():
        function, arguments = json.loads(request.read_text("utf-8"))
        request.unlink()
        try:
            reply = [pkgutil.resolve_name(function)(*arguments), "".join(uncaught) or None]
        except Exception:
            reply = [None, "".join(uncaught) + traceback.format_exc()]
        uncaught.clear()
        (FOLDER / "answer.part").write_text(json.dumps(reply))
        (FOLDER / "answer.part").rename(FOLDER / "answer.json")
    qt.QTimer.singleShot(50, answer)


# Slicer only prints an exception in a slot or an observer. Here it fails the call during which it happened.
sys.excepthook = lambda *error: uncaught.extend(traceback.format_exception(*error))
qt.QTimer.singleShot(0, answer)
