"""The rules for graph passes, and the graphs that they are tried on."""
