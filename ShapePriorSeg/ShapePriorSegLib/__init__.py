"""The Shape Prior Segmentation module.

`task` runs in the worker. Only `widget`, `selfTest`, `reports` and the files named `…Controls` need Qt.
"""
