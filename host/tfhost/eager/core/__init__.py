"""Tensors, devices, and the dispatch of ops."""
