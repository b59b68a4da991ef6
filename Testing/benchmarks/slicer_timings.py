"""Time the extension in the real Slicer: start-up, Graph cut's preview, Multi-Atlas Fusion's Apply and the shape fit.

Usage, with Slicer and xvfb-run on PATH and nothing else running:

    python Testing/benchmarks/slicer_timings.py [SCAN LIBRARY [--from-scene]] [--shape SCAN MODEL] [--runs N]
    python Testing/benchmarks/slicer_timings.py --methods

Without a scan and a library, Multi-Atlas Fusion is left out, and without --shape, Shape Prior Segmentation.
--methods times instead every method on small generated heads, and each module's default on large ones.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from app.application import Application
from mrml.phantom_files import write_phantoms

_ZOOM = 3  # of the large heads, along each axis
_COLUMNS = ("Logic", "its core", "Panel", "its core", "Longest block")


def time_methods(application, folder):
    """Print a table in seconds, row by row."""
    print(f"| Input | Method | {' | '.join(_COLUMNS)} |\n{'|---' * (2 + len(_COLUMNS))}|")
    for size, zoom in (("small", 1), ("large", _ZOOM)):
        (folder / size).mkdir()
        arguments = (write_phantoms(folder / size, zoom), size == "small")
        for module, more in (("multi_atlas_fusion", ()), ("mrf_segment", ()), ("shape_prior_seg", [folder / "m.npz"])):
            for name, seconds in application.call(f"app.method_timings:{module}", *arguments, *more).items():
                print(f"| {size} | {name} | {' | '.join(f'{value:.2f}' for value in seconds)} |", flush=True)


def time_interaction(application, options):
    """Print the waits of the interactive work."""
    figures = application.call("app.timings:start_up")
    application.provide_numba()
    figures |= application.call("app.timings:stroke_to_preview", options.runs)
    if options.scan:
        paths = (options.scan.resolve(), options.library.resolve())
        figures |= application.call("app.timings:apply_and_cancel", *paths, options.from_scene, options.runs)
    if options.shape:
        paths = [path.resolve() for path in options.shape]
        figures |= application.call("app.timings:click_to_surface", *paths, options.runs)
    for name, seconds in figures.items():
        print(f"{name:<58}{seconds:8.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scan", type=Path, nargs="?")
    parser.add_argument("library", type=Path, nargs="?")
    parser.add_argument("--from-scene", action="store_true", help="load the library's cases into the scene first")
    parser.add_argument("--shape", type=Path, nargs=2, metavar=("SCAN", "MODEL"), help="a scan and a shape model")
    parser.add_argument("--methods", action="store_true", help="time every method: core, logic class and panel")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if options.scan and not options.library:
        parser.error("a scan needs a library")
    with tempfile.TemporaryDirectory() as folder:
        application = Application(Path(folder))
        try:
            if options.methods:
                application.provide_numba()
                time_methods(application, Path(folder))
            else:
                time_interaction(application, options)
            application.quit()
        finally:
            application.kill()


if __name__ == "__main__":
    main()
