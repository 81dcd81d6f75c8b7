"""The kernel C API, as compiled plugins use it."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfhost
from support import needs
from support.compile import compile_plugin
from support.native import graph_of, kernel_plugin, ops_called, run_natively
from tfhost import errors
from tfhost.graph import Graph, Node, Ref, dtypes, make_node, serialize_graph
from tfhost.graph.attrs import encode_attr
from tfhost.graph.catalog import find_signature
from tfhost.graph.protos.graph_pb2 import AttrValue, NodeDef, TensorProto
from tfhost.graph.structure import make_argument, make_function
from tfhost.graph.tensors import decode_tensor
from tfhost.ops.core.inference import infer

pytestmark = pytest.mark.native

X = np.arange(-50, 50, dtype=np.float32)
DEFAULTS = "-3 5000000000 0.5 1 9 plain -2 2.5 1 10 2:-1,7 2:4:bcd 11 3 3"


@pytest.fixture(scope="module", params=["Demo", "Theirs"])
def plugin(request, demo, tmp_path_factory):
    """A host and the prefix of its ops, built against our headers or against TensorFlow's."""
    if request.param == "Demo":
        return demo, "Demo"
    found = importlib.util.find_spec("tensorflow") or needs.missing("needs TensorFlow's headers")
    include = Path(found.origin).with_name("include")
    source = Path(__file__).with_name("demo_kernels.c")
    flags = "-DWITH_TENSORFLOW_HEADERS", '-DPREFIX="Theirs"', f"-I{include}", "-w"
    folder = tmp_path_factory.mktemp("theirs")
    host = tfhost.Host()
    host.load_plugin(compile_plugin(folder / "libtheirs.so", source, flags=flags, cxx=True))
    return host, "Theirs"


def test_kernels_compute(plugin):
    host, prefix = plugin
    graph = graph_of(
        make_node(f"{prefix}Scale", "scaled", ["x"], factor=3.0),
        make_node(f"{prefix}Sum", "sum", ["scaled", "x", "scaled"], N=3),
        make_node(f"{prefix}Later", "flat", ["sum"]),
        make_node(f"{prefix}Positives", "y", ["flat"]),
    )
    result = host.session(graph).run("y", {"x": X.reshape(4, 25)})
    np.testing.assert_array_equal(result, 7 * X[X > 0], strict=True)


def test_attributes_have_their_defaults_or_their_values(plugin):
    host, prefix = plugin
    (text,) = run_natively(host, Node("n", f"{prefix}Attributes"), [])
    assert bytes(text).decode() == f"n {DEFAULTS}"
    node = make_node(f"{prefix}Attributes", "m", small=7, word="other", shape=[3, 0], flag=False)
    (text,) = run_natively(host, node, [])
    assert bytes(text).decode() == "m 7 5000000000 0.5 0 9 other -2 2.5 1 10 2:3,0 2:4:bcd 11 3 3"


def test_strings_cross_in_both_directions(plugin):
    host, prefix = plugin
    strings = np.array([[b"", b"a\0b"], [b"eleven long", b"x" * 300]], object)
    (doubled,) = run_natively(host, make_node(f"{prefix}Twice", "y", ["x"]), [strings.T])
    np.testing.assert_array_equal(doubled, strings.T * 2, strict=True)


@pytest.mark.parametrize(
    ("shape", "swapped"),
    [((2, 5), (5, 2)), ((None, 5), (5, None)), (None, (None, None)), ((3,), None)],
)
def test_shape_functions_feed_inference(plugin, shape, swapped):
    _, prefix = plugin
    nodes = [
        make_node("Placeholder", "x", dtype="float32", shape=shape),
        make_node(f"{prefix}Scale", "same", ["x"]),
        make_node(f"{prefix}Swap", "swapped", ["same"]),
    ]
    known = infer(Graph.of(nodes))
    assert (known[Ref("same")].shape, known[Ref("swapped")].shape) == (shape, swapped)


def test_definitions_reach_the_catalog(demo):
    assert find_signature("DemoScale").defaults == {"T": dtypes.float32, "factor": 2.0}
    assert find_signature("DemoPrevious").is_stateful
    assert not find_signature("DemoSum").is_stateful


def test_a_retired_op_is_refused_in_newer_graphs(demo):
    graph = graph_of(make_node("DemoRetired", "y", ["x"]))
    assert demo.session(Graph(graph.nodes, producer=99)).run("y", {"x": X}).size == 49
    with pytest.raises(errors.UnimplementedError, match="version 100: use Positives"):
        demo.session(graph).run("y", {"x": X})


def test_a_graph_may_be_read_before_its_plugin_is_loaded(demo, demo_library, tmp_path):
    """The op's defaults, and the names of its outputs inside a function, are unknown until then."""
    body = [make_argument("a", 0, dtypes.float32), make_node("DemoScale", "b", ["a"])]
    function = make_function("f", body, [("b", Ref("b"), dtypes.float32)])
    graph = graph_of(
        make_node("PartitionedCall", "call", ["x"], f="f", Tin=["float32"], Tout=["float32"]),
        make_node("DemoScale", "y", ["call"]),
        functions=[function],
    )
    (tmp_path / "model.pb").write_bytes(serialize_graph(graph))
    command = [
        "--plugin-dir",
        demo_library.parent,
        "run",
        tmp_path / "model.pb",
        "--feed",
        "x=[1.5]",
    ]
    output = subprocess.check_output([sys.executable, "-m", "tfhost", *command], text=True)
    assert output == "y: float32 [1]\n[6.]\n"


def test_registering_kernels_loads_no_numpy():
    program = (
        "import sys, tfhost; assert tfhost.Host()._environment.plugins.registrations('kernel');"
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture(scope="module")
def choices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choices")
    init = """
        Define("Ranked"); Add("Ranked", Mark<1>); Add("Ranked", Mark<2>, nullptr, 5);
        Add("Ranked", Mark<3>, Decline, 9); Add("Ranked", Mark<4>, nullptr, 20, "GPU");
        TF_KernelBuilder* builder = TF_NewKernelBuilder("Ranked", "CPU", nullptr, Mark<5>, nullptr);
        TF_KernelBuilder_Label(builder, "special");
        TF_RegisterKernelBuilder("labelled", builder, status);
        Add("Relu", Mark<6>); Add("Tanh", Mark<7>, nullptr, -1); Add("Sin", Mark<8>, Decline)
    """
    kernel_plugin(folder, init)
    return tfhost.Host(folder)


def test_the_highest_priority_that_accepts_wins(choices):
    graph = graph_of(
        make_node("Ranked", "ranked", ["x"]),
        make_node("Ranked", "labelled", ["x"], _kernel="special"),
        make_node("Tanh", "tanh", ["x"], T="float32"),
    )
    ranked, labelled, tanh = choices.session(graph).run(["ranked", "labelled", "tanh"], {"x": X})
    assert (ranked, labelled) == (2, 5)
    np.testing.assert_allclose(tanh, np.tanh(X), rtol=1e-6)


def test_a_users_kernel_comes_before_the_bundled_one_and_is_not_fused_away(choices):
    graph = graph_of(
        make_node("Exp", "exp", ["x"], T="float32"), make_node("Relu", "y", ["exp"], T="float32")
    )
    assert choices.session(graph).run("y", {"x": X}) == 6
    reference = choices.session(graph, native=False).run("y", {"x": X})
    np.testing.assert_array_equal(reference, np.exp(X))


def test_a_declined_node_falls_back_to_numpy(choices):
    session = choices.session(graph_of(make_node("Sin", "y", ["x"], T="float32")))
    assert ops_called(session, ["y"], {"x": X}) == ["numpy:Sin"]


def test_an_op_with_no_numpy_kernel_runs_with_native_kernels_off(demo):
    graph = graph_of(
        make_node("DemoScale", "scaled", ["x"]), make_node("Relu", "y", ["scaled"], T="float32")
    )
    session = demo.session(graph, native=False)
    assert ops_called(session, ["y"], {"x": X}) == ["DemoScale", "numpy:Relu"]


MESSAGES = r"""
#include <string.h>
static void Give(Context* context, TF_Buffer* buffer) {
  const int64_t size = buffer->length;
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_UINT8, &size, 1, size, status);
  memcpy(TF_TensorData(y), buffer->data, size);
  TF_DeleteTensor(y);
}
static void Op(const char* name, const char* input, const char* output, const char* attribute) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  if (input) TF_OpDefinitionBuilderAddInput(op, input);
  if (attribute) TF_OpDefinitionBuilderAddAttr(op, attribute);
  TF_OpDefinitionBuilderAddOutput(op, output);
  TF_RegisterOpDefinition(op, status);
}
static void Parse(void*, Context* context) {
  TF_Tensor *bytes, *y = TF_AllocateTensor(TF_FLOAT, nullptr, 0, 4);
  TF_GetInput(context, 0, &bytes, status);
  const TF_Buffer proto = {TF_TensorData(bytes), TF_TensorByteSize(bytes), nullptr};
  TF_TensorFromProto(&proto, y, status);
  TF_OpKernelContext_Failure(context, status);
  TF_SetOutput(context, 0, y, status);
  TF_DeleteTensor(bytes);
  TF_DeleteTensor(y);
}
static void* NodeDef(Node* node) { return TF_OpKernelConstruction_GetNodeDef(node, status); }
static void* Kernels(Node*) { return TF_GetRegisteredKernelsForOp("OwnKernels", status); }
static void Kept(void* buffer, Context* context) { Give(context, (TF_Buffer*)buffer); }
"""


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    init = """
        Op("ParseProto", "proto: uint8", "y: T", "T: type"); Add("ParseProto", Parse);
        Op("OwnNodeDef", "x: float", "y: uint8", "value: tensor");
        Add("OwnNodeDef", Kept, NodeDef);
        Op("OwnKernels", nullptr, "y: uint8", nullptr);
        Add("OwnKernels", Kept, Kernels, 3)
    """
    host = tfhost.Host()
    host.load_plugin(kernel_plugin(tmp_path_factory.mktemp("messages"), init, MESSAGES))
    return host


def proto_of(array):
    value = AttrValue()
    encode_attr(array, value)
    return value.tensor


def listed(dtype, size, **values):
    return TensorProto(dtype=dtype.number, tensor_shape={"dim": [{"size": size}]}, **values)


@pytest.mark.parametrize(
    "proto",
    [
        proto_of(X.reshape(2, 50)),
        proto_of(np.array([b"one", b"x" * 40], object)),
        listed(dtypes.float32, 4, float_val=[1.5, 2.5]),
        listed(dtypes.float64, 1, double_val=[1e300]),
        listed(dtypes.int8, 3, int_val=[-1, 7]),
        listed(dtypes.int64, 3),
        listed(dtypes.float16, 2, half_val=[0x3C00]),
        listed(dtypes.complex64, 2, scomplex_val=[1, 2]),
        listed(dtypes.bool_, 3, bool_val=[False, True]),
        listed(dtypes.string, 3, string_val=[b"a", b"b"]),
    ],
    ids=lambda proto: dtypes.from_number(proto.dtype).name,
)
def test_tensor_from_proto(messages, proto):
    node = make_node("ParseProto", "y", ["x"], T=dtypes.from_number(proto.dtype))
    (parsed,) = run_natively(messages, node, [np.frombuffer(proto.SerializeToString(), np.uint8)])
    np.testing.assert_array_equal(parsed, decode_tensor(proto), strict=True)


def test_tensor_from_a_damaged_proto(messages):
    damaged = np.frombuffer(proto_of(X).SerializeToString()[:-5], np.uint8)
    with pytest.raises(errors.InvalidArgumentError, match="TF_TensorFromProto"):
        run_natively(messages, make_node("ParseProto", "y", ["x"], T="float32"), [damaged])


def test_a_kernel_can_read_its_node_def(messages):
    (encoded,) = run_natively(messages, make_node("OwnNodeDef", "n", ["x:1"], value=X), [X])
    node = NodeDef.FromString(bytes(encoded))
    assert (node.name, node.op, node.input) == ("n", "OwnNodeDef", ["x:1"])
    np.testing.assert_array_equal(decode_tensor(node.attr["value"].tensor), X)


def test_registered_kernels_are_listed_as_tensorflow_lists_them(messages, tf):
    from tensorflow.core.framework.kernel_def_pb2 import KernelList

    (encoded,) = run_natively(messages, make_node("OwnKernels", "n"), [])
    (kernel,) = KernelList.FromString(bytes(encoded)).kernel
    assert (kernel.op, kernel.device_type, kernel.priority) == ("OwnKernels", "CPU", 3)
