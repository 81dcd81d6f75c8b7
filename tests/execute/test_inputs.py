"""Inputs as people have them: features by name, and TensorFlow Serving's request bodies."""

import json

import numpy as np
import pytest

from support.cases import load_case
from support.cli import run_tfhost
from tfhost import _records
from tfhost.errors import InvalidArgumentError, TfhostWarning
from tfhost.execute.array_files import parse_json
from tfhost.execute.examples import pack_example
from tfhost.execute.input_files import named_inputs
from tfhost.execute.inputs import SignatureInputs
from tfhost.execute.serving_json import decode_request
from tfhost.graph import Graph, Ref, dtypes, make_node
from tfhost.graph.features import Feature, find_features
from tfhost.graph.interface import signature_for
from tfhost.graph.model import ModelDef

FLOWER = {
    "kind": Feature(dtypes.string, ()),
    "size": Feature(dtypes.float32, (2,), is_required=True),
    "tags": Feature(dtypes.int64, (None,)),
}


def flower_spec(tf):
    return {
        "kind": tf.io.FixedLenFeature([], tf.string, "iris"),
        "size": tf.io.FixedLenFeature([2], tf.float32),
        "tags": tf.io.VarLenFeature(tf.int64),
    }


@pytest.fixture(scope="module")
def flowers(tf, tmp_path_factory):
    @tf.function
    def parse(records):
        return tf.io.parse_example(records, flower_spec(tf))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve(examples):
        parsed = parse(tf.reshape(examples, [-1]))
        return {"area": tf.reduce_prod(parsed["size"], 1), "kind": parsed["kind"]}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32, "x")])
    def double(x):
        return {"y": 2 * x}

    folder = tmp_path_factory.mktemp("flowers")
    tf.saved_model.save(tf.Module(), folder, {"serving_default": serve, "double": double})
    return folder


def features_of(tf, host, tmp_path, build, shape=(None,)):
    with tf.Graph().as_default() as graph:
        build(tf.compat.v1.placeholder(tf.string, shape, "records"))
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return find_features(host.load_graph(tmp_path / "graph.pb"), Ref("records"))


@pytest.mark.parametrize("is_v2", [False, True])
def test_features_are_found_inside_a_loop(tf, host, tmp_path, is_v2):
    def size(record):
        return tf.io.parse_single_example(record, flower_spec(tf))["size"]

    if not is_v2:
        tf.compat.v1.disable_control_flow_v2()
    try:
        found = features_of(tf, host, tmp_path, lambda x: tf.map_fn(size, x, tf.float32))
    finally:
        tf.compat.v1.enable_control_flow_v2()
    assert found == FLOWER


def test_records_that_are_decoded_first_have_no_features(tf, host, tmp_path):
    def build(x):
        return tf.io.parse_example(tf.io.decode_base64(x), flower_spec(tf))

    assert features_of(tf, host, tmp_path, build) == {}


def test_a_sequence_example_is_packed_as_tensorflow_parses_it(tf, host, tmp_path):
    context = {"user": tf.io.FixedLenFeature([], tf.int64)}
    lists = {
        "clicks": tf.io.FixedLenSequenceFeature([2], tf.float32),
        "words": tf.io.RaggedFeature(tf.string),
    }

    def parse(record):
        return tf.io.parse_single_sequence_example(record, context, lists)

    features = features_of(tf, host, tmp_path, parse, ())
    assert features["clicks"] == Feature(dtypes.float32, (2,), True, is_sequence=True)
    given = {"user": 7, "clicks": [[1, 2], [3, 4]], "words": [["a"], [], ["b", "c"]]}
    first, steps = parse(pack_example(given, features))
    assert first["user"] == 7
    assert steps["clicks"].numpy().tolist() == [[1, 2], [3, 4]]
    assert steps["words"].to_list() == [[b"a"], [], [b"b", b"c"]]


def test_columns_are_packed_as_tensorflow_parses_them(tf):
    columns = (
        (b"size", np.array([0, 2, 4]), np.arange(4, dtype=np.float32)),
        (b"kind", np.array([0, 0, 1]), b"rose", np.array([0, 4])),
        (b"tags", np.array([0, 2, 2]), np.array([5, 2**40])),
    )
    parsed = tf.io.parse_example(_records.pack(columns, 2), flower_spec(tf))
    assert parsed["size"].numpy().tolist() == [[0, 1], [2, 3]]
    assert parsed["kind"].numpy().tolist() == [b"iris", b"rose"]
    assert tf.sparse.to_dense(parsed["tags"]).numpy().tolist() == [[5, 2**40], [0, 0]]


ROWS = [{"size": [2, 3], "kind": None}, {"size": [4, 0.5], "kind": b"\xff"}]


@pytest.mark.parametrize(
    "given",
    [
        {"examples": ROWS},
        {"instances": ROWS},
        {"instances": [{"examples": row} for row in ROWS], "signature_name": ""},
        {"inputs": {"examples": ROWS}},
        {"inputs": [pack_example(row, FLOWER) for row in ROWS]},
        {"size": [[2, 3], [4, 0.5]], "kind": ["iris", b"\xff"]},
        {"context": {"size": [2, 3]}, "examples": [{}, ROWS[1]]},
    ],
)
def test_each_way_to_give_features(host, flowers, given):
    model = host.load_model(flowers)
    values, signature, _ = named_inputs(given, model.definition, None, None)
    results = model.signatures[signature or "serving_default"](**values)
    assert results["area"].tolist() == [6, 2]
    assert results["kind"].tolist() == [b"iris", b"\xff"]


def test_a_signature_takes_features(host, flowers):
    call = host.load_model(flowers).signatures["serving_default"]
    assert call(ROWS)["area"].tolist() == [6, 2]
    assert call(size=[2, 3])["area"].tolist() == [6]
    with pytest.raises(InvalidArgumentError, match="example 1: feature 'tags': it needs int64"):
        call([ROWS[0], {"size": [1, 1], "tags": 1.5}])
    with pytest.raises(InvalidArgumentError, match=r"'size' is required; .* not read 'sise'"):
        call([{"sise": [1, 1]}])


def test_a_misspelled_optional_feature_is_pointed_out(host, flowers):
    with pytest.warns(TfhostWarning, match="no feature 'kinds'; did you mean 'kind'"):
        given = {"examples": [{"size": [1, 1], "kinds": "rose"}]}
        named_inputs(given, host.load_graph(flowers).model, None, None)


def test_the_commands_show_and_take_features(flowers, tmp_path):
    shown = run_tfhost("inspect", flowers).stdout
    assert "    feature  size  float32 [2]\n    feature  tags  int64 [?], optional\n" in shown
    shown = run_tfhost("run", flowers, "--feed", "size=[2, 4]", "--feed", "kind=a b").stdout
    assert "[8.]" in shown and "[b'a b']" in shown
    (tmp_path / "in.json").write_text('{"signature_name": "double", "instances": [1, NaN]}')
    assert "[ 2., nan]" in run_tfhost("run", flowers, "--inputs", tmp_path / "in.json").stdout


def test_classify_on_tensorflow_servings_own_model(host):
    model = host.load_model(load_case("models/half-plus-two-tf1").model)
    call = model.signatures["classify_x_to_y"]
    feeds = decode_request({"examples": [{"x": 1}, {"x": [4.0]}]}, call.inputs)
    assert call(**feeds)["scores"].tolist() == [[2.5], [4]]


def test_a_request_may_have_more_rows_than_the_model_declares(tmp_path):
    (tmp_path / "in.json").write_text('{"instances": [1.0, 2.0, 5.0]}')
    model = load_case("models/half-plus-two-tf2").model
    assert "[2.5, 3. , 4.5]" in run_tfhost("run", model, "--inputs", tmp_path / "in.json").stdout


def graph_of(**inputs):
    nodes = [make_node("Placeholder", name, dtype=dtype) for name, dtype in inputs.items()]
    nodes += [make_node("Identity", f"{name}_out", [name], T=t) for name, t in inputs.items()]
    return Graph.of(nodes)


@pytest.mark.parametrize(
    ("names", "text", "expected"),
    [
        (["x"], '{"instances": [[1], [2]]}', {"x": [[1], [2]]}),
        (["x"], '{"inputs": 3, "id": "ignored"}', {"x": 3}),
        (["x", "y"], '{"instances": [{"x": 1, "y": 2}]}', {"x": [1], "y": [2]}),
        (["x"], '{"instances": [{"b64": "/w\\nA"}]}', {"x": [b"\xff\0"]}),
        (["inputs", "y"], '{"inputs": [1], "y": [2]}', {"inputs": [1], "y": [2]}),
        (["inputs", "y"], '{"inputs": {"inputs": 1, "y": 2}}', {"inputs": 1, "y": 2}),
        (["instances"], '{"instances": [1]}', {"instances": [1]}),
    ],
)
def test_a_request_is_told_from_inputs_with_the_same_names(names, text, expected):
    model = ModelDef(graph_of(**dict.fromkeys(names, "float32")))
    assert named_inputs(parse_json(text), model, None, None).values == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([], "must be a JSON object"),
        ({"instances": [1], "inputs": [1]}, "exactly one of"),
        ({"instances": []}, "at least one item"),
        ({"instances": [1]}, "must name the inputs, as the model has 2; there are: 'n', 's'"),
        ({"instances": [{"n": 1, "s": "a"}, 2]}, "instance 1 must be an object"),
        ({"instances": [{"n": 1, "s": "a"}, {"n": 1}]}, "input 's', and instance 1 does not"),
        ({"instances": [{"n": [1], "s": "a"}, {"n": 1, "s": "a"}]}, "input 'n': its rows differ"),
        ({"inputs": {"n": 1.5, "s": "a"}}, "input 'n': it needs int32"),
        ({"inputs": {"n": 1, "s": 2}}, "input 's': it needs strings"),
        ({"inputs": {"n": 1}}, "no value was given for the input 's'"),
        ({"examples": [{"n": 1}]}, "needs a signature with one input that takes tf.Examples"),
    ],
)
def test_a_bad_request_is_explained(body, message):
    graph = graph_of(n="int32", s="string")
    inputs = SignatureInputs(graph, signature_for(graph, [Ref("n_out"), Ref("s_out")]))
    with pytest.raises(InvalidArgumentError, match=message):
        decode_request(parse_json(json.dumps(body)), inputs)
