"""The gradient tape, and gradients that are not those of one op."""
