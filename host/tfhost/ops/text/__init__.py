"""Strings, and the records that are parsed from them."""
