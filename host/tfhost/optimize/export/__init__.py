"""Writes a model: its graph, weights, Python objects and files, and checks what was written."""
