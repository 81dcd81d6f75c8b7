"""A model is data: it touches no files, and a damaged one gives an error."""

import random
import shutil
from unittest.mock import ANY

import numpy as np
import pytest

from support.cases import load_case
from support.graphs import limit_loops
from tfhost import errors
from tfhost.execute.summary import summarize
from tfhost.graph import Graph, make_constant, make_node, serialize_graph
from tfhost.graph.checkpoint import sorted_table
from tfhost.graph.model import ModelDef
from tfhost.graph.protos.graph_pb2 import GraphDef
from tfhost.ops.core import limits


def text(name, value):
    return make_constant(name, np.array(str(value).encode(), object))


def test_files_are_refused_unless_allowed(host, tmp_path):
    target = tmp_path / "note"
    nodes = [text("path", target), text("words", "hello")]
    nodes += [make_node("WriteFile", "write", ["path", "words"])]
    nodes += [make_node("ReadFile", "read", ["path"])]
    nodes += [make_node("PrintV2", "log", ["words"], output_stream=f"file://{target}")]
    nodes += [make_node("PyFunc", "python", token="pyfunc_0", Tin=[], Tout=[])]
    graph = Graph.of(nodes)
    for name in ("write", "read", "log", "python"):
        with pytest.raises(errors.PermissionDeniedError, match="--allow-io"):
            host.session(graph).run([], targets=name)
    assert not target.exists()
    trusted = host.session(graph, allow_io=True)
    trusted.run([], targets="write")
    trusted.run([], targets="log")
    assert trusted.run("read") == b"hellohello\n"


@pytest.mark.parametrize("path", ["assets/../secret", "assets2/secret", "secret"])
def test_only_the_models_own_files_are_readable(host, tmp_path, path):
    for name in ("assets/vocabulary", "assets2/secret", "secret"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    graph = Graph.of([text("path", ""), make_node("ReadFile", "read", ["path"])])
    session = host.session(ModelDef(graph, own_files=(f"{tmp_path}/assets",)).as_graph())
    assert session.run("read", {"path": f"{tmp_path}/assets/vocabulary"}) == b"assets/vocabulary"
    with pytest.raises(errors.PermissionDeniedError):
        session.run("read", {"path": f"{tmp_path}/{path}"})


@pytest.mark.parametrize(
    ("size", "count", "values"),
    [(10**11, 1, [1]), (10**11, 1, [1, 2]), (2**62, 1, []), (2**28, 9, [1])],
)
def test_a_tiny_file_with_huge_constants_is_refused(host, tmp_path, size, count, values):
    proto = GraphDef()
    for index in range(count):
        tensor = proto.node.add(name=f"c{index}", op="Const").attr["value"].tensor
        tensor.dtype = 1
        tensor.tensor_shape.dim.add(size=size)
        tensor.float_val.extend(values)
    (tmp_path / "huge.pb").write_bytes(proto.SerializeToString())
    with pytest.raises(errors.ResourceExhaustedError, match=r"node 'c\d'"):
        host.load_graph(tmp_path / "huge.pb")


def test_a_huge_fill_is_refused(host):
    nodes = [make_constant("shape", np.int32([10**6, 10**6])), make_constant("one", np.float32(1))]
    graph = Graph.of([*nodes, make_node("Fill", "y", ["shape", "one"], T="float32")])
    with pytest.raises(errors.ResourceExhaustedError, match="the limit is"):
        host.session(graph).run("y")


def test_a_file_past_two_gibibytes_says_so(host, tmp_path):
    with open(tmp_path / "big.pb", "wb") as file:
        file.write(serialize_graph(Graph.of([text("a", "b")])))
        file.truncate(2**31 + 1)
    with pytest.raises(errors.ResourceExhaustedError, match="protobuf's limit of 2 GiB"):
        host.load_graph(tmp_path / "big.pb")


def flip_bytes(data, rng):
    damaged = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(damaged))
        damaged[at : at + rng.choice([1, 1, 1, 0, 4])] = rng.randbytes(rng.choice([1, 1, 1, 0]))
    return bytes(damaged if rng.random() < 0.9 else damaged[: rng.randrange(len(damaged))])


def rewire(data, rng):
    proto = GraphDef.FromString(data)
    for _ in range(rng.randint(1, 2)):
        node, other = rng.choice(proto.node), rng.choice(proto.node)
        key = rng.choice(sorted(node.attr) or ["T"])
        match rng.randrange(6):
            case 0:
                node.op = other.op
            case 1 if node.input:
                node.input[rng.randrange(len(node.input))] = other.name + rng.choice(["", ":1"])
            case 2:
                node.input.append(f"^{other.name}")
            case 3:
                node.attr.pop(key, None)
            case 4 if other.attr:
                node.attr[key].CopyFrom(other.attr[rng.choice(sorted(other.attr))])
            case _:
                node.attr[key].list.i[:] = rng.choices([-1, 0, 1, 2, 2**31, 2**40], k=4)
    return proto.SerializeToString()


@pytest.fixture
def low_limits(monkeypatch):
    limit_loops(monkeypatch, 200)
    monkeypatch.setattr(limits, "MAX_GENERATED_BYTES", 1 << 26)


@pytest.mark.native
@pytest.mark.usefixtures("low_limits")
@pytest.mark.parametrize("mutate", [flip_bytes, rewire])
@pytest.mark.parametrize(
    "name",
    [
        "traps/constant-inside-v1-loop",
        "traps/depthwise-multiplier-batch-norm",
        "traps/leaky-alpha-survives-fusion",
        "traps/matmul-plus-broadcast-row",
    ],
)
def test_a_mutated_graph_gives_a_result_or_an_error(host, tmp_path, name, mutate):
    case, rng, path = load_case(name), random.Random(name), tmp_path / "mutant.pb"
    original = serialize_graph(host.load_graph(case.model))
    outcomes = set()
    for _ in range(150):
        path.write_bytes(mutate(original, rng))
        try:
            graph = host.load_graph(path)
            summarize(ModelDef.of(graph), lambda _: True)
            host.session(graph).run(case.outputs, case.inputs)
            outcomes.add("result")
        except errors.Error:
            outcomes.add("error")
    assert outcomes == {"result", "error"}


@pytest.mark.parametrize("checksums", [True, False], ids=["checked", "forged"])
@pytest.mark.parametrize("name", ["models/half-plus-two-tf2", "models/cifar-tf1"])
def test_a_mutated_checkpoint_index_gives_a_result_or_an_error(
    host, tmp_path, monkeypatch, name, checksums
):
    case, rng = load_case(name), random.Random(name)
    model = shutil.copytree(case.model, tmp_path / "model", copy_function=shutil.copyfile)
    index = model / "variables/variables.index"
    original, definition = index.read_bytes(), host.load_graph(model)
    if not checksums:
        # As if whoever changed the index had also recomputed its checksums.
        monkeypatch.setattr(sorted_table, "masked_crc32c", lambda _: ANY)
    failures = 0
    for _ in range(150):
        index.write_bytes(flip_bytes(original, rng))
        try:
            host.session(definition, native=False)
        except errors.Error as error:
            assert error.__cause__ is None, "an unforeseen exception was wrapped"
            failures += 1
    assert failures > 50
