"""The MRF Segment module and the Graph cut effect.

`logic`, `settings`, `strokes` and `preview` are free of Qt, and `task` runs in the worker.
"""
