"""A graph's weights come from its checkpoint, or the command fails."""

import json
import shutil

import numpy as np
import pytest

from support.builder import normal
from support.cli import run_tfhost
from support.oracle import assert_matches
from tfhost import errors
from tfhost.graph.checkpoint import Checkpoint
from tfhost.graph.checkpoint.bundle import write_bundle
from tfhost.graph.dtypes import from_numpy

TABLE = normal(5, 2)
X = {"x": np.float32([2, 1])}


def trained(step):
    return X["x"] * step + TABLE


@pytest.fixture(scope="module", params=[False, True], ids=["reference", "resource"])
def training(tf, tmp_path_factory, request):
    """y = x * w + table, where w starts as 1, and is N in the checkpoint of step N."""
    v1, folder = tf.compat.v1, tmp_path_factory.mktemp("training")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        with v1.variable_scope("", use_resource=request.param):
            w = v1.get_variable("w", initializer=1.0)
            parts = v1.fixed_size_partitioner(2)
            table = v1.get_variable("table", (5, 2), partitioner=parts)
        tf.add(v1.placeholder(tf.float32, [2], "x") * w, table, name="y")
        v1.train.write_graph(graph, str(folder), "no_saver.pb", as_text=False)
        v1.train.export_meta_graph(f"{folder}/no_saver.meta")
        saver, only_table = v1.train.Saver(), v1.train.Saver([table])
        old = v1.train.Saver(write_version=1, sharded=True)
        renaming = v1.train.Saver({"gain": w, "table": table})
        v1.train.write_graph(graph, f"{folder}/run", "graph.pbtxt")
        session.run(
            [part.assign(rows) for part, rows in zip(table, np.split(TABLE, [3]), strict=True)]
        )
        for step in (3, 4):
            session.run(w.assign(step))
            saver.save(session, f"{folder}/run/model.ckpt", step, write_meta_graph=False)
        for name, each in (("partial", only_table), ("v1", old), ("renamed", renaming)):
            (folder / name).mkdir()
            each.save(session, f"{folder}/{name}/model.ckpt", write_meta_graph=False)
    return folder


@pytest.mark.parametrize(
    ("model", "checkpoint", "step"),
    [
        ("run", None, 4),
        ("run/graph.pbtxt", None, 4),
        ("run/model.ckpt-3", None, 3),
        ("run/graph.pbtxt", "run/model.ckpt-3.index", 3),
        ("run/graph.pbtxt", "renamed", 4),
        ("run/graph.pbtxt", "v1", 4),
        ("no_saver.pb", "run/model.ckpt-3", 3),
        ("no_saver.pb", "v1/model.ckpt", 4),
        ("no_saver.meta", "run", 4),
    ],
)
def test_the_trained_weights_are_run_and_written(host, training, tmp_path, model, checkpoint, step):
    graph = host.load_graph(training / model, checkpoint=checkpoint and training / checkpoint)
    assert_matches(host.session(graph).run("y", X), trained(step))
    for name in ("small.pb", "small"):
        result = host.optimize(graph, outputs="y", graph_def=name.endswith(".pb"))
        assert result.report.verified
        host.save_graph(result.graph, tmp_path / name)
        assert_matches(host.session(host.load_graph(tmp_path / name)).run("y", X), trained(step))


def test_a_v1_checkpoint_is_saved_so_that_tensorflow_reads_it(tf, host, training, tmp_path):
    host.save_graph(host.load_graph(training / "no_saver.pb", checkpoint=training / "v1"), tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert_matches(loaded.signatures["serving_default"](tf.constant(X["x"]))["y"], trained(4))


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("checkpoint", "reason"), [(None, "no checkpoint"), ("partial", "model.ckpt does not hold it")]
)
def test_an_initialiser_is_no_stand_in(host, training, checkpoint, reason, verify):
    graph = host.load_graph(
        training / "no_saver.pb", checkpoint=checkpoint and training / checkpoint
    )
    with pytest.raises(errors.FailedPreconditionError, match=f"'w'.* no trained value: .*{reason}"):
        host.optimize(graph, outputs="y", verify=verify)
    with pytest.raises(errors.FailedPreconditionError, match="has no value"):
        host.session(graph).run("y", X)


def test_initial_values_can_be_asked_for(host, training, tmp_path):
    flags = ["--checkpoint", training / "partial", "--initialize"]
    run_tfhost("optimize", training / "no_saver.pb", "-o", tmp_path / "small.pb", *flags)
    assert_matches(host.session(host.load_graph(tmp_path / "small.pb")).run("y", X), trained(1))


def test_run_and_batch_take_a_checkpoint(training, tmp_path):
    (tmp_path / "in").mkdir()
    np.savez(tmp_path / "in/a.npz", **X)
    model = [training / "no_saver.pb", "--checkpoint", training / "run/model.ckpt-3"]
    run_tfhost("run", *model, "--inputs", "in/a.npz", "-o", "y.npz", cwd=tmp_path)
    run_tfhost("batch", *model, "--inputs", "in/*", "-o", "out", cwd=tmp_path)
    for path in ("y.npz", "out/a.npz"):
        assert_matches(np.load(tmp_path / path)["y"], trained(3))


def test_a_graph_beside_a_checkpoint_can_still_be_converted(host, training, tmp_path):
    graph = host.load_graph(training / "run/graph.pbtxt")
    host.save_graph(graph, tmp_path / "graph.pb")
    assert host.load_graph(tmp_path / "graph.pb").nodes.keys() == graph.nodes.keys()


def test_a_checkpoint_that_does_not_fit(tf, host, training, tmp_path):
    for name, key in (("wide", "w"), ("other", "v")):
        tf.raw_ops.SaveV2(
            prefix=f"{tmp_path}/{name}", tensor_names=[key], shape_and_slices=[""], tensors=[TABLE]
        )
    model = training / "no_saver.pb"
    with pytest.raises(errors.InvalidArgumentError, match=r"'w' is float32 \[\], .* \[5, 2\]"):
        host.load_graph(model, checkpoint=tmp_path / "wide")
    with pytest.raises(errors.InvalidArgumentError, match="holds none of its variables"):
        host.load_graph(model, checkpoint=tmp_path / "other")
    with pytest.raises(errors.InvalidArgumentError, match=r"several checkpoints.*other, wide"):
        host.load_graph(model, checkpoint=tmp_path)
    with pytest.raises(errors.NotFoundError, match="no such checkpoint"):
        host.load_graph(model, checkpoint=tmp_path / "absent")


@pytest.mark.parametrize("name", ["renamed", "v1"])
def test_a_checkpoint_with_no_graph(host, training, name):
    checkpoint = host.load_checkpoint(training / name)
    scale = "gain" if name == "renamed" else "w"
    assert sorted(checkpoint) == sorted([scale, "table"])
    assert checkpoint[scale] == 4
    assert_matches(checkpoint["table"], TABLE, 0)
    assert checkpoint.get("absent") is None
    with pytest.raises(KeyError, match="did you mean 'table'"):
        checkpoint["tabel"]
    listed = json.loads(run_tfhost("inspect", training / name, "--json").stdout)
    assert listed["tensors"]["table"] == {"dtype": "float32", "shape": [5, 2]}


def test_a_damaged_v1_checkpoint(host, training, tmp_path):
    (file,) = shutil.copytree(training / "v1", tmp_path / "v1").glob("model.ckpt-*")
    file.write_bytes(file.read_bytes()[:20] + b"\xff\xfe" + file.read_bytes()[22:])
    with pytest.raises(errors.DataLossError, match="fails its checksum"):
        host.load_checkpoint(tmp_path / "v1")


def test_a_tf2_checkpoint_is_matched_by_its_variables_names(tf, host, training, tmp_path):
    path = tf.train.Checkpoint(anything=tf.Variable(5.0, name="w")).save(tmp_path / "ckpt")
    graph = host.load_graph(training / "no_saver.pb", checkpoint=path)
    assert_matches(host.session(graph).run("mul", X), X["x"] * 5)


def test_a_checkpoint_that_is_opened_twice_holds_its_weights_once(host, training):
    first, second = (host.load_checkpoint(training / "run")["w"] for _ in range(2))
    assert np.shares_memory(first, second)


def test_tensorflow_reads_a_written_checkpoint(tf, host, tmp_path):
    tensors = {f"many/{index}": np.array(index) for index in range(100)}
    tensors["text"] = np.array([[b"", b"\0\xff" * 200]], object)
    tensors["transposed"] = normal(1500, 1000).T
    tensors["empty"] = np.zeros((0, 2), np.float16)
    items = [(name, from_numpy(value.dtype), value) for name, value in tensors.items()]
    files = host._environment.router
    write_bundle(files, f"{tmp_path}/first", items[:50], None, files.copy)
    base = Checkpoint(files, f"{tmp_path}/first").storage
    write_bundle(files, f"{tmp_path}/both", items[50:], base, files.copy)
    reader = tf.train.load_checkpoint(f"{tmp_path}/both")
    assert reader.get_variable_to_shape_map().keys() == tensors.keys()
    for name, value in tensors.items():
        np.testing.assert_array_equal(reader.get_tensor(name), value)


@pytest.mark.parametrize("metas", [["model.ckpt-2"], ["best", "model.ckpt-4"]])
def test_another_checkpoint_is_no_stand_in_for_a_missing_one(host, training, tmp_path, metas):
    run = shutil.copytree(training / "run", tmp_path / "run")
    for name in metas:
        shutil.copy(training / "no_saver.meta", run / f"{name}.meta")
    with pytest.raises(errors.FailedPreconditionError, match="has no trained value"):
        host.optimize(host.load_graph(run / metas[0]), outputs="y")


def test_the_report_names_the_checkpoint_that_was_found(host, training):
    report = host.optimize(host.load_graph(training / "run"), graph_def=True).report
    assert f"the weights are from {training}/run/model.ckpt-4\n" in str(report)
    assert not report.warnings
