"""Each program runs on TensorFlow and on tfhost.compat, and must give the same."""

import numpy as np
import pytest

from support.cases import load_case
from support.oracle import assert_matches
from tfhost import compat, errors


@pytest.fixture(scope="module")
def files(tf, tmp_path_factory):
    """y = w * x, as two checkpoints with other weights, and as a frozen graph."""
    v1, folder = tf.compat.v1, tmp_path_factory.mktemp("tf1")
    with v1.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        w = v1.get_variable("w", initializer=[1.0, 2.0], use_resource=False)
        v1.add_to_collection("outputs", v1.multiply(x, w, "y"))
        saver = v1.train.Saver()
        for step in (1, 2):
            session.run(w.assign([step, 2 * step]))
            saver.save(session, str(folder / "model"), step)
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
    return folder


def read_graph(tf, path):
    graph_def = tf.compat.v1.GraphDef()
    with tf.io.gfile.GFile(str(path), "rb") as file:
        graph_def.ParseFromString(file.read())
    return graph_def


def frozen_graph(tf, files):
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, tf.device("/cpu:0"):
        tf.import_graph_def(read_graph(tf, files / "frozen.pb"), name="")
    config = v1.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
    config.gpu_options.allow_growth = True
    y = graph.get_tensor_by_name("y:0")
    with v1.Session(graph=graph, config=config) as session:
        results = session.run({"a": [y, "w:0"], "op": y.op}, {"x:0": [[1, 3]]})
        again = y.eval({graph.get_operations()[0].outputs[0]: np.ones((1, 2))})
    described = [(op.name, op.type) for op in graph.get_operations()]
    return results, again, described, y.shape.as_list(), y.dtype.name


def looking_around(tf, files):
    with tf.Graph().as_default() as graph, graph.device("/cpu:0"):
        tf.import_graph_def(read_graph(tf, files / "frozen.pb"), name="")
    operations, x = graph.get_operations(), graph.get_tensor_by_name("x:0")
    ends = [op.name for op in operations if not op.outputs[0].consumers()]
    last = graph.as_graph_def(add_shapes=True).node[-1]
    sizes = [dim.size for dim in last.attr["_output_shapes"].list.shape[0].dim]
    shapes = [x.shape, tf.constant([[1, 2, 3]]).get_shape()]
    return (
        ends,
        sizes,
        [(list(op.node_def.input), len(op.control_inputs)) for op in operations],
        [(each.ndims, each.num_elements(), each.is_fully_defined()) for each in shapes],
    )


def constants(tf, _):
    v1 = tf.compat.v1
    keys = [getattr(v1.GraphKeys, name) for name in dir(compat.GraphKeys) if name.isupper()]
    return keys, v1.VERSION[:4], tf.data.AUTOTUNE, v1.python_io.TFRecordCompressionType.GZIP


def chained_imports(tf, files):
    graph_def = read_graph(tf, files / "frozen.pb")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [1, 2])
        (once,) = tf.import_graph_def(graph_def, {"x:0": x}, ["y:0"])
        first = session.run(once, {x: [[1, 1]]})
        (twice,) = tf.import_graph_def(graph_def, {"x": once}, ["y:0"])
        return first, session.run(twice, {x: [[1, 1]]}), once.name, twice.name


def two_checkpoints(tf, files):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        old = v1.train.import_meta_graph(str(files / "model-1.meta"), import_scope="old")
        old.restore(session, str(files / "model-1"))
        new = v1.train.import_meta_graph(str(files / "model-2.meta"), clear_devices=True)
        new.restore(session, tf.train.latest_checkpoint(str(files)))
        feeds = {"x:0": [[1, 1]], "old/x:0": [[1, 1]]}
        both = session.run(v1.get_collection("outputs"), feeds)
        new.restore(session, str(files / "model-1"))
        return both, session.run("y:0", feeds)


def checkpoint_reader(tf, files):
    reader = tf.train.load_checkpoint(str(files))
    return (
        reader.get_tensor("w"),
        reader.get_variable_to_shape_map(),
        reader.has_tensor("v"),
        tf.train.list_variables(str(files / "model-1")),
        tf.train.latest_checkpoint(str(files / "absent")),
    )


def saved_model(tf, _):
    model = tf.saved_model.load(str(load_case("models/half-plus-two-tf2").model))
    call = model.signatures["serving_default"]
    results = [call(tf.constant([4.0]))["y"], call(x=tf.convert_to_tensor([6], tf.float32))["y"]]
    shapes = {key: spec.shape.as_list() for key, spec in call.structured_outputs.items()}
    return (
        [y.numpy() for y in results],
        shapes,
        model.a.read_value().numpy(),
        sorted(model.signatures),
    )


def saved_model_in_a_session(tf, _):
    v1, path = tf.compat.v1, str(load_case("models/half-plus-two-tf1").model)
    with v1.Session(graph=tf.Graph()) as session:
        meta_graph = v1.saved_model.loader.load(session, [tf.saved_model.SERVING], path)
        signature = meta_graph.signature_def["serving_default"]
        return session.run(signature.outputs["y"].name, {signature.inputs["x"].name: [[4]]})


def records(tf, files):
    path = str(files / f"{tf.__name__}.tfrecord")
    with tf.io.TFRecordWriter(path, tf.io.TFRecordOptions("GZIP")) as writer:
        for number in range(4):
            feature = tf.train.Feature(int64_list=tf.train.Int64List(value=[number]))
            example = tf.train.Example(features=tf.train.Features(feature={"n": feature}))
            writer.write(example.SerializeToString())
    dataset = tf.data.TFRecordDataset([path], compression_type="GZIP").prefetch(2)
    old = tf.compat.v1.python_io
    options = old.TFRecordOptions(old.TFRecordCompressionType.GZIP, compression_level=1)
    assert len(list(old.tf_record_iterator(path, options))) == 4
    return [each.numpy() for each in dataset.skip(1).take(2)], list(dataset.as_numpy_iterator())


@pytest.mark.parametrize(
    "program",
    [
        frozen_graph,
        looking_around,
        constants,
        chained_imports,
        two_checkpoints,
        checkpoint_reader,
        saved_model,
        saved_model_in_a_session,
        records,
    ],
)
def test_a_program_gives_what_it_gives_on_tensorflow(tf, files, program):
    expected, actual = program(tf, files), program(compat, files)
    tf.nest.assert_same_structure(actual, expected)
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert type(got) is type(wanted)
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_v1_checkpoint_is_restored_under_a_scope():
    case = load_case("more/wanted/checkpoint-v1-format")
    (meta,) = case.folder.rglob("*.meta")
    with compat.Graph().as_default(), compat.Session() as session:
        saver = compat.train.import_meta_graph(meta, import_scope="a")
        saver.restore(session, meta.with_suffix(""))
        feeds = {f"a/{name.partition(':')[0]}:0": value for name, value in case.inputs.items()}
        for name, expected in case.expected.items():
            assert_matches(session.run(f"a/{name.partition(':')[0]}:0", feeds), expected, 1e-4)


def test_a_model_may_not_read_other_files(tf, files):
    with tf.Graph().as_default() as graph:
        tf.io.read_file(str(files / "checkpoint"), "text")
    with compat.Graph().as_default(), pytest.raises(errors.PermissionDeniedError):
        compat.import_graph_def(graph.as_graph_def(), name="")
        compat.Session().run("text:0")


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda: compat.matmul, "matmul"),
        (lambda: compat.io.decode_jpeg, "io.decode_jpeg"),
        (lambda: compat.GradientTape(), "GradientTape"),
        (lambda: compat.keras.models.load_model("m.h5"), "keras.models.load_model"),
        (lambda: type("Mine", (compat.keras.Model,), {})(), "keras.Model"),
        (lambda: compat.data.TFRecordDataset("a").map, "data.Dataset.map"),
        (lambda: compat.Session().make_callable, "Session.make_callable"),
    ],
)
def test_anything_else_says_that_it_is_not_offered(use, name):
    with pytest.raises(errors.UnimplementedError, match=f"tensorflow.{name} is not offered"):
        use()


def test_every_name_is_tensorflows_and_loads(tf):
    from tfhost.compat.names import _MODULES

    for module, members in _MODULES.items():
        theirs = [tf, tf.compat.v1]
        ours = compat
        for part in filter(None, module.split(".")):
            theirs = [getattr(each, part) for each in theirs if hasattr(each, part)]
            ours = getattr(ours, part)
        for name in members:
            assert hasattr(ours, name)
            if not module.startswith(("core.", "python.")):
                assert any(hasattr(each, name) for each in theirs), f"{module}.{name}"


def test_it_does_not_replace_a_tensorflow_that_is_in_use(tf):
    with pytest.raises(errors.FailedPreconditionError, match="before TensorFlow is imported"):
        compat.install()
