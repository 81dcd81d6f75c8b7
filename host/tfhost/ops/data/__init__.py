"""Datasets and iterators, as models use them in a signature or a table's initialiser."""
