"""The rules for kernels, and the nodes and inputs that they are tried on."""
