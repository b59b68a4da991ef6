"""Combine the labels of aligned atlases."""
