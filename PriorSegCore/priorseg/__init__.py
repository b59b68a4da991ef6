"""Segment a scan from a few outlined cases. For research use; not a certified medical device.

Importing this package, `priorseg.io` or any `parameters` module never imports numba.
"""

__version__ = "0.2.0"
