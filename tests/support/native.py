"""Runs native kernels, and shows which ones a session used."""

from support.compile import compile_plugin
from tfhost.execute.programs import single
from tfhost.graph import Graph, make_node
from tfhost.graph.catalog import find_signature
from tfhost.graph.structure import CURRENT_PRODUCER
from tfhost.plugins.kernels.choice import KernelTable
from tfhost.plugins.kernels.kernel_set import KernelSet


def run_natively(host, node, inputs, threads=0):
    """The node's outputs from a plugin's kernel. `UnimplementedError` if none takes it."""
    table = KernelTable(found for _, found in host._environment.plugins.registrations("kernel"))
    kernels = KernelSet(table, CURRENT_PRODUCER, threads)
    kernel = kernels.create(node, find_signature(node.op), scope="")
    return kernels.link(single(kernel), None)(*inputs)


def kernel_calls(session, fetches, feeds=None):
    """An event (`node`, `op`, `start`, `end`, `is_native`) for each call in one run."""
    return session.profile(fetches, feeds).events


def ops_called(session, fetches, feeds=None):
    """The op of each call, as they ended, with "numpy:" before those that ran in Python."""
    calls = kernel_calls(session, fetches, feeds)
    return [call.op if call.is_native else f"numpy:{call.op}" for call in calls]


def graph_of(*nodes, functions=()):
    """These nodes, after a float32 placeholder named "x"."""
    return Graph.of([make_node("Placeholder", "x", dtype="float32"), *nodes], functions)


def kernel_plugin(folder, init, code="", name="libkernels.so"):
    """Compiles a C++ plugin whose TF_InitKernel runs `init`, with the helpers of `_PRELUDE`."""
    source = f"{_PRELUDE}\n{code}\nvoid TF_InitKernel() {{ {init}; }}"
    return compile_plugin(folder / name, source, cxx=True)


_PRELUDE = """
#include <tfhost/kernels.h>
#include <tfhost/ops.h>
using Context = TF_OpKernelContext;
using Node = TF_OpKernelConstruction;
static TF_Status* status = TF_NewStatus();

// An op from a float to a float.
static void Define(const char* name, const char* attribute = nullptr) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  if (attribute) TF_OpDefinitionBuilderAddAttr(op, attribute);
  TF_RegisterOpDefinition(op, status);
}

static void Add(const char* op, void (*compute)(void*, Context*), void* (*create)(Node*) = nullptr,
                int priority = 0, const char* device = "CPU") {
  TF_KernelBuilder* builder = TF_NewKernelBuilder(op, device, create, compute, nullptr);
  TF_KernelBuilder_Priority(builder, priority);
  TF_RegisterKernelBuilder(op, builder, status);
}

// A kernel whose output is a scalar that tells it from others.
template <int kMark>
void Mark(void*, Context* context) {
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, nullptr, 0, 4, status);
  *static_cast<float*>(TF_TensorData(y)) = kMark;
  TF_DeleteTensor(y);
}

static void* Decline(Node* node) {
  TF_SetStatus(status, TF_UNIMPLEMENTED, "not today");
  TF_OpKernelConstruction_Failure(node, status);
  return nullptr;
}
"""
