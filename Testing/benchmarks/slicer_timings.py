"""Time MultiAtlasFusion in the real Slicer: start-up, the longest block of the window, Cancel, and Apply's overhead.

Usage, with Slicer and xvfb-run on PATH and nothing else running:

    python Testing/benchmarks/slicer_timings.py SCAN LIBRARY [--from-scene] [--runs N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from app.application import Application


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", type=Path)
    parser.add_argument("library", type=Path)
    parser.add_argument("--from-scene", action="store_true", help="load the library's cases into the scene first")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        application = Application(Path(folder))
        try:
            figures = application.call("app.timings:start_up")
            application.provide_numba()
            paths = (options.scan.resolve(), options.library.resolve())
            figures |= application.call("app.timings:apply_and_cancel", *paths, options.from_scene, options.runs)
            application.quit()
        finally:
            application.kill()
    for name, seconds in figures.items():
        print(f"{name:<58}{seconds:8.3f} s")


if __name__ == "__main__":
    main()
