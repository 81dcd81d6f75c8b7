"""The reference kernels and their shape rules, a file per family. See `registry` for the rules."""
