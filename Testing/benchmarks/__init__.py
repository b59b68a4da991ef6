"""Measure PriorSeg beside its peers. Run `python -m benchmarks --help` in the Testing folder. Needs Linux."""
