"""What an optimization did, as data, text and HTML."""
