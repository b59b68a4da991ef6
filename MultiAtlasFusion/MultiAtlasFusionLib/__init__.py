"""The Multi-Atlas Fusion module. `logic` and `settings` are free of Qt, and `task` runs in the worker."""
