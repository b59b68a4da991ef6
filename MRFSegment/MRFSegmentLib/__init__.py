"""The MRF Segment module and the effects Graph cut and Complete from slices.

Only `widget`, `previewEffect`, `selfTest` and the effects use Qt.
"""
