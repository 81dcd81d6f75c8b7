"""Kernel plugins (`TF_InitKernel`): their ops, and their kernels as the executor wants them."""

from tfhost.plugins.kernels.registration import register

__all__ = ["register"]
