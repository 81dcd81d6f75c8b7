"""A host's schemes as one fsspec filesystem."""
