"""The C side: the runtime, ELF binding, and calls into plugins."""
