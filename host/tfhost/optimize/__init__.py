"""The graph optimizer."""
