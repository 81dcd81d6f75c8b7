"""Runs native kernels, and shows which ones a session used."""

from tfhost.execute.runs import single
from tfhost.graph.catalog import find_signature
from tfhost.graph.structure import CURRENT_PRODUCER
from tfhost.plugins.kernels.choice import KernelTable
from tfhost.plugins.kernels.kernel_set import KernelSet


def run_natively(host, node, inputs, threads=0):
    """The node's outputs from a plugin's kernel. `UnimplementedError` if none takes it."""
    table = KernelTable(found for _, found in host._plugins.registrations("kernel"))
    kernels = KernelSet(table, CURRENT_PRODUCER, threads, runs_alone=lambda _: False)
    kernel = kernels.create(node, find_signature(node.op), scope="")
    return kernels.link(single(kernel), None)(*inputs)


def kernel_calls(session, fetches, feeds=None):
    """An event (`node`, `op`, `start`, `end`, `is_native`) for each call in one run."""
    return session._profile(fetches, feeds or {})[1]
