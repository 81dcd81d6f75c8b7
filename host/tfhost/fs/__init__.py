"""File I/O routed by URI scheme."""
