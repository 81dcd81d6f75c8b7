"""Backends that wrap another, to add caching, retries or missing operations."""
