"""Arithmetic, reductions, linear algebra, signals and random numbers."""
