"""Python functions as graphs, and graphs as functions."""
