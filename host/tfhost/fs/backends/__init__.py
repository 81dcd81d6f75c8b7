"""The stores that need no plugin."""
