"""MRML nodes to and from `payload`. Free of Qt and of `slicer.mrmlScene`, so that it also runs on `slicer-core`."""
