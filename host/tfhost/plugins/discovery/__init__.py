"""Finds libraries, and learns what each registers."""
