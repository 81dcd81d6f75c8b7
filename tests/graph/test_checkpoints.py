"""Checkpoints and models as TensorFlow's savers write them."""

import numpy as np
import pytest

from support.graphs import record_ops
from support.oracle import assert_matches
from tfhost import errors
from tfhost.graph import dtypes
from tfhost.graph.checkpoint import Checkpoint

TABLE = np.random.default_rng(0).normal(size=(9000, 3)).astype(np.float32)


def test_every_dtype_and_many_index_blocks(tf, host, tmp_path):
    names = ["bool", "int8", "uint64", "float16", "bfloat16", "float64", "complex64"]
    tensors = {
        name: np.arange(6).reshape(2, 3).astype(dtypes.as_dtype(name).numpy) for name in names
    }
    tensors["text"] = np.array([[b"", b"\0\xff" * 200]], object)
    tensors["empty"] = np.zeros((0, 2), np.float32)
    tensors |= {f"{index}/{'long' * 500}": np.int32(index) for index in range(300)}
    prefix, slices = str(tmp_path / "checkpoint"), [""] * len(tensors)
    values = [tf.constant(value) for value in tensors.values()]
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=list(tensors), shape_and_slices=slices, tensors=values
    )
    checkpoint = Checkpoint(host._environment.router, prefix)
    for name, expected in tensors.items():
        assert_matches(checkpoint.read(name), expected, 0)
    assert_matches(checkpoint.read("float64", "2 3 -:1,2"), tensors["float64"][:, 1:], 0)
    with pytest.raises(errors.NotFoundError, match="'absent'"):
        checkpoint.read("absent")


def rows_of_table(shape, dtype, partition_info):
    return TABLE[partition_info.var_offset[0] :][: shape[0]]


@pytest.fixture(scope="module", params=[False, True], ids=["reference", "resource"])
def training_folder(tf, tmp_path_factory, request):
    """A MetaGraph whose one variable is partitioned, and sharded over two devices."""
    tf1, folder = tf.compat.v1, tmp_path_factory.mktemp("training")
    with tf.Graph().as_default() as graph:
        with graph.device(lambda op: "/cpu:1" if "part_1" in op.name else "/cpu:0"):
            table = tf1.get_variable(
                "table",
                TABLE.shape,
                initializer=rows_of_table,
                partitioner=tf1.fixed_size_partitioner(3),
                use_resource=request.param,
            )
        ids = tf1.placeholder(tf.int32, [None], name="ids")
        tf.identity(tf.gather(tf.convert_to_tensor(table), ids), name="rows")
        with tf1.Session(graph=graph, config=tf1.ConfigProto(device_count={"CPU": 2})) as session:
            session.run(tf1.global_variables_initializer())
            tf1.train.Saver(sharded=True).save(session, str(folder / "model.ckpt"), global_step=7)
    assert (folder / "model.ckpt-7.data-00001-of-00002").exists()
    return folder


@pytest.mark.parametrize("name", ["", "model.ckpt-7", "model.ckpt-7.meta", "model.ckpt-7.index"])
def test_a_meta_graph_by_any_of_its_names(host, training_folder, name):
    session = host.session(host.load_graph(training_folder / name))
    record_ops(session.graph, ["rows", "save/restore_all"])
    assert_matches(session.run("rows", {"ids": [8999, 0, 4000]}), TABLE[[8999, 0, 4000]], 0)


def test_a_read_across_partitions(host, training_folder):
    checkpoint = Checkpoint(host._environment.router, str(training_folder / "model.ckpt-7"))
    assert_matches(checkpoint.read("table"), TABLE, 0)
    assert_matches(checkpoint.read("table", "9000 3 2990,4000:1,1"), TABLE[2990:6990, 1:2], 0)


@pytest.mark.filterwarnings("ignore:.*lacks the graphs with other tags")
def test_tags_assets_tables_and_sparse_signatures(tf, host, tmp_path):
    tf1, vocabulary = tf.compat.v1, tmp_path / "vocabulary.txt"
    vocabulary.write_text("red\ngreen\nblue\n")
    builder = tf1.saved_model.Builder(str(tmp_path / "model"))
    with tf.Graph().as_default(), tf1.Session() as session:
        whole_line, line_number = (
            tf.lookup.TextFileIndex.WHOLE_LINE,
            tf.lookup.TextFileIndex.LINE_NUMBER,
        )
        source = tf.lookup.TextFileInitializer(
            str(vocabulary), tf.string, whole_line, tf.int64, line_number
        )
        words = tf1.sparse_placeholder(tf.string)
        ids = tf1.lookup.StaticHashTable(source, -1).lookup(words.values)
        builder.add_meta_graph_and_variables(
            session,
            ["serve", "cpu"],
            {"ids": tf1.saved_model.predict_signature_def({"words": words}, {"ids": ids})},
            assets_collection=tf1.get_collection(tf1.GraphKeys.ASSET_FILEPATHS),
            main_op=tf1.tables_initializer(),
        )
        builder.add_meta_graph(["train"])
    builder.save(as_text=True)
    vocabulary.unlink()

    with pytest.raises(errors.NotFoundError, match="there are: serve,cpu; train"):
        host.load_model(tmp_path / "model")
    host.save_graph(host.load_graph(tmp_path / "model", tags=["cpu", "serve"]), tmp_path / "copy")
    parts = {"values": ["blue", "pink"], "indices": [[0], [1]], "dense_shape": [2]}
    for model in (
        host.load_model(tmp_path / "model", tags="serve,cpu"),
        host.load_model(tmp_path / "copy"),
    ):
        result = model.signatures["ids"](**{f"words/{key}": value for key, value in parts.items()})
        assert result["ids"].tolist() == [2, -1]


def test_a_tf2_model_with_state(tf, host, tmp_path):
    module = tf.Module()
    module.total = tf.Variable(10.0)

    @tf.function(input_signature=[tf.TensorSpec([], name="amount")])
    def add(amount):
        return {"total": module.total.assign_add(amount)}

    tf.saved_model.save(module, str(tmp_path), {"add": add})
    signature = host.load_model(tmp_path).signatures["add"]
    assert [signature(amount=2)["total"], signature(3)["total"]] == [12, 15]
    with pytest.raises(errors.InvalidArgumentError, match="did you mean 'amount'"):
        signature(amont=1)
    with pytest.raises(errors.InvalidArgumentError, match=r"'amount' \(float32 \[\]\)"):
        signature()


def test_a_random_generator_goes_on_from_its_saved_state(tf, host, tmp_path):
    module = tf.Module()
    module.generator = tf.random.Generator.from_state([-300, 4, 7], "philox")
    draw = tf.function(lambda: {"noise": module.generator.normal([3])}, input_signature=[])
    tf.saved_model.save(module, tmp_path, draw)
    ours = host.load_model(tmp_path).signatures["serving_default"]
    for _ in range(3):
        assert_matches(ours()["noise"], draw()["noise"].numpy())


def test_a_state_file_with_an_escaped_name_and_a_v1_checkpoint(tf, host, tmp_path):
    tf1 = tf.compat.v1
    with tf.Graph().as_default(), tf1.Session() as session:
        weight = tf1.Variable(1.0)
        tf.identity(weight, name="y")
        for step in (1, 2):
            session.run(weight.assign(step))
            tf1.train.Saver().save(session, f"{tmp_path}/mod\xe8le's", step)
        old = tf1.train.Saver(write_version=1).save(session, f"{tmp_path}/old", write_state=False)
    for path in (tmp_path, tmp_path / "checkpoint"):
        assert host.session(host.load_graph(path)).run("y") == 2
    for path in (old, f"{old}.meta"):
        assert host.session(host.load_graph(path)).run("y") == 2
