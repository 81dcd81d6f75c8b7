"""The op registry, shape inference, and what every kernel uses."""
