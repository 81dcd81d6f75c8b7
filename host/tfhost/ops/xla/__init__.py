"""The ops of JAX exports: a StableHLO module, or one op for each XLA operation."""
