"""Corrections that spread, on a segmentation node: from the user's gesture to the changed segments."""
