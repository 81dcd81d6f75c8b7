"""The reference kernels and their shape rules, by family. See `core.registry` for the rules."""
