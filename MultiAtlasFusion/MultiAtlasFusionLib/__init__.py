"""The Multi-Atlas Fusion module. `task` runs in the worker, and only the widget, its controls and its test need Qt."""
