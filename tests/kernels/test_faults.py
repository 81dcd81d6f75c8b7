"""A faulty kernel plugin gets a clear error, and the host goes on working."""

import numpy as np
import pytest

import tfhost
from support.native import graph_of, kernel_plugin
from tfhost import errors
from tfhost.graph import make_node
from tfhost.graph.catalog import find_signature

pytestmark = pytest.mark.native

X = np.ones(100, np.float32)

FAULTS = """
#include <tfhost/kernels_experimental.h>
static void Allocate(Context* context, int index, TF_DataType dtype, int64_t size) {
  TF_DeleteTensor(TF_AllocateOutput(context, index, dtype, &size, 1, 0, status));
  TF_OpKernelContext_Failure(context, status);
}
static void Overstate(void*, Context* context) {
  const int64_t size = 1000;
  TF_Tensor* y = TF_AllocateTensor(TF_FLOAT, nullptr, 0, 4);
  TF_SetShape(y, &size, 1);
  TF_SetOutput(context, 0, y, status);
  TF_DeleteTensor(y);
}
static void ReadVariable(void*, Context* context) {
  TF_GetInputTensorFromVariable(context, 0, false, false, false, nullptr, nullptr, status);
  TF_OpKernelContext_Failure(context, status);
}
static void Faulty(const char* op, void (*compute)(void*, Context*),
                   void* (*create)(Node*) = nullptr) {
  Define(op);
  Add(op, compute, create);
}
"""
INIT = """
    Faulty("Drops", [](void*, Context*) {});
    Faulty("Mistypes", [](void*, Context* c) { Allocate(c, 0, TF_INT32, 1); });
    Faulty("Miscounts", [](void*, Context* c) { Allocate(c, 1, TF_FLOAT, 1); });
    Faulty("Negative", [](void*, Context* c) { Allocate(c, 0, TF_FLOAT, -2); });
    Faulty("Greedy", [](void*, Context* c) { Allocate(c, 0, TF_FLOAT, 1LL << 40); });
    Faulty("Overstates", Overstate);
    Faulty("Throws", [](void*, Context*) { throw 7; });
    Faulty("ThrowsEarly", Mark<1>, [](Node*) -> void* { throw 7; });
    Faulty("Declines", Mark<1>, Decline);
    Faulty("WantsVariables", ReadVariable);
    Faulty("Works", Mark<1>)
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    host = tfhost.Host()
    host.load_plugin(kernel_plugin(tmp_path_factory.mktemp("faults"), INIT, FAULTS, "libfaults.so"))
    return host


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        ("Drops", errors.PluginError, "libfaults.so: .* without setting output 0"),
        ("Mistypes", errors.PluginError, "output 0 int32, and the op's definition says float32"),
        ("Overstates", errors.PluginError, r"shape \[1000\], which its memory cannot hold"),
        ("Throws", errors.PluginError, "libfaults.so: .* threw int"),
        ("ThrowsEarly", errors.PluginError, "libfaults.so: create.* threw int"),
        ("Miscounts", errors.OutOfRangeError, "there is no output 1"),
        ("Negative", errors.InvalidArgumentError, r"no float32 tensor of shape \[-2\]"),
        ("Greedy", errors.ResourceExhaustedError, "the limit is 8 GiB"),
        ("Declines", errors.UnimplementedError, "libfaults.so declined it: not today"),
        ("WantsVariables", errors.InvalidArgumentError, "input 0 is not a variable"),
    ],
)
def test_a_fault_names_its_node(faulty, op, error, message):
    graph = graph_of(
        make_node("Relu", "before", ["x"], T="float32"),
        make_node(op, "culprit", ["before"]),
        make_node("Relu", "after", ["culprit"], T="float32"),
        make_node("Works", "works", ["before"]),
    )
    session = faulty.session(graph)
    with pytest.raises(error, match=message) as caught:
        session.run("after", {"x": X})
    assert str(caught.value).count(f"node 'culprit' ({op})") == 1
    assert session.run("works", {"x": X}) == 1


def test_failures_of_create_and_compute_keep_their_codes(demo):
    graph = graph_of(
        make_node("DemoScale", "zero", ["x"], factor=0.0),
        make_node("DemoPositives", "fewer", ["x"]),
        make_node("DemoSum", "sum", ["x", "fewer"], N=2),
    )
    session = demo.session(graph)
    with pytest.raises(
        errors.InvalidArgumentError, match=r"^node 'zero' \(DemoScale\): the factor"
    ):
        session.run("zero", {"x": X})
    with pytest.raises(errors.InvalidArgumentError, match=r"^node 'sum' \(DemoSum\): the sizes"):
        session.run("sum", {"x": [1.0, -1.0]})


def test_a_type_without_a_kernel_is_told_the_choices(demo):
    graph = graph_of(
        make_node("Cast", "wide", ["x"], SrcT="float32", DstT="float64"),
        make_node("DemoScale", "y", ["wide"], T="float64"),
    )
    with pytest.raises(errors.UnimplementedError, match=r"node 'y'.* kernels for T=float32"):
        demo.session(graph).run("y", {"x": X})


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ('Define("Sound"); Define("Unsound", "n: integer")', "op Unsound: in 'n: integer'"),
        ('Add("Relu", nullptr)', "the kernel for Relu has no compute function"),
        ('Define("Sound"); throw 7', "TF_InitKernel.* threw int"),
    ],
)
def test_a_bad_registration_refuses_the_whole_library(tmp_path, init, message):
    with pytest.raises(errors.PluginError, match=message):
        tfhost.Host().load_plugin(kernel_plugin(tmp_path, init))
    assert find_signature("Sound") is None


def test_a_stock_op_cannot_be_redefined(tmp_path):
    with pytest.warns(errors.TfhostWarning, match="op Relu is already declared"):
        tfhost.Host().load_plugin(kernel_plugin(tmp_path, 'Define("Relu")'))
    assert "T" in find_signature("Relu").attrs


@pytest.mark.parametrize("threads", [-1, 1.5, "2"])
def test_threads_must_be_a_count(host, threads):
    with pytest.raises(errors.InvalidArgumentError, match="threads must be"):
        host.session(graph_of(), threads=threads)
