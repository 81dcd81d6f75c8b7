"""Decoding, resizing and sampling images, and non-max suppression."""
