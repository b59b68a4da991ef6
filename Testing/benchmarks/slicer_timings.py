"""Time the extension in the real Slicer: start-up, Graph cut's preview, Multi-Atlas Fusion's Apply and the shape fit.

Usage, with Slicer and xvfb-run on PATH and nothing else running:

    python Testing/benchmarks/slicer_timings.py [SCAN LIBRARY [--from-scene]] [--shape SCAN MODEL] [--runs N]

Without a scan and a library, Multi-Atlas Fusion is left out, and without --shape, Shape Prior Segmentation.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from app.application import Application


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", type=Path, nargs="?")
    parser.add_argument("library", type=Path, nargs="?")
    parser.add_argument("--from-scene", action="store_true", help="load the library's cases into the scene first")
    parser.add_argument("--shape", type=Path, nargs=2, metavar=("SCAN", "MODEL"), help="a scan and a shape model")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if options.scan and not options.library:
        parser.error("a scan needs a library")
    with tempfile.TemporaryDirectory() as folder:
        application = Application(Path(folder))
        try:
            figures = application.call("app.timings:start_up")
            application.provide_numba()
            figures |= application.call("app.timings:stroke_to_preview", options.runs)
            if options.scan:
                paths = (options.scan.resolve(), options.library.resolve())
                figures |= application.call("app.timings:apply_and_cancel", *paths, options.from_scene, options.runs)
            if options.shape:
                paths = [path.resolve() for path in options.shape]
                figures |= application.call("app.timings:click_to_surface", *paths, options.runs)
            application.quit()
        finally:
            application.kill()
    for name, seconds in figures.items():
        print(f"{name:<58}{seconds:8.3f} s")


if __name__ == "__main__":
    main()
