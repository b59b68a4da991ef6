"""The script that starts the worker: `main.py SCRATCH MODULES PRIORITY FOLDER...`.

SCRATCH is the folder for temporary files. MODULES, separated by commas, are imported ahead of the first call.
PRIORITY is "normal" or "background". The folders go first on the import path. They cannot travel in PYTHONPATH, because
Slicer's Python launcher puts its own packages in front of that.
"""

import os
import sys

_NICENESS = 15

if __name__ == "__main__":
    sys.path[:0] = sys.argv[4:]
    # The core's own threads do the work. Those of the linear algebra library would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.argv[3] == "background":
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # whatever the user has set
        if hasattr(os, "nice"):
            os.nice(_NICENESS)  # before any other thread starts, as Linux keeps a priority for each
    # The launcher sets this to the plug-ins of Slicer's own ITK, which SimpleITK must not load.
    os.environ.pop("ITK_AUTOLOAD_PATH", None)

    from priorseg_slicer.worker.server import serve

    serve(sys.argv[2].split(","), scratch=sys.argv[1])
