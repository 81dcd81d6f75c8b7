"""Checks that an optimized model is well formed and gives the same results."""
