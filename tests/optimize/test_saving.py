"""What is written is checked, holds its weights once, and replaces nothing by accident."""

import itertools
import re
import shutil
import tracemalloc

import numpy as np
import pytest

import tfhost
from support.builder import Builder, normal, ops, run_in_tensorflow
from support.cases import load_case
from support.cli import run_tfhost
from support.oracle import assert_matches
from tfhost import errors
from tfhost.graph import Graph, Ref, make_constant, make_node
from tfhost.graph.traversal import all_nodes
from tfhost.optimize.export import directory

X, WEIGHTS = normal(2, 80), normal(80, 80) / 8


def files_in(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def run_in_session(tf, path, tags=("serve",)):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.saved_model.load(session, list(tags), str(path))
        return session.run("y:0", {"x:0": X})


@pytest.fixture(scope="module")
def tagged(tf, tmp_path_factory):
    v1, path = tf.compat.v1, tmp_path_factory.mktemp("tagged") / "model"
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 80), "x")
        y = tf.identity(x @ v1.Variable(WEIGHTS) @ v1.Variable(WEIGHTS.T) * 2, "y")
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        signatures = {"serving_default": signature, "other": signature}
        v1.train.get_or_create_global_step()
        session.run(v1.global_variables_initializer())
        v1.train.Saver(v1.trainable_variables()).save(session, f"{path.parent}/trainable")
        v1.add_to_collection("labels", "cat")
        v1.add_to_collection("results", y)
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.add_meta_graph(["serve"], signatures)
        builder.add_meta_graph(["serve", "gpu"], signatures)
        builder.save()
    for name in ("assets.extra/tf_serving_warmup_requests", "assets/labels/en.txt"):
        (path / name).parent.mkdir(parents=True)
        (path / name).write_text(name)
    return path


@pytest.fixture
def model(tagged, tmp_path):
    return shutil.copytree(tagged, tmp_path / "model")


def test_other_tag_sets_and_files_survive_a_replacement_in_place(tf, tagged, model):
    assert run_tfhost("optimize", model, "-o", model).stderr == ""
    for tags in (["train"], ["serve"], ["serve", "gpu"]):
        assert_matches(run_in_session(tf, model, tags), X @ WEIGHTS @ WEIGHTS.T * 2)
    for name in ("assets", "assets.extra"):
        assert files_in(model / name) == files_in(tagged / name)
    # Only the weights that took in the factor are new.
    sizes = [sum(map(len, files_in(each / "variables").values())) for each in (tagged, model)]
    assert sizes[1] < sizes[0] + 1.1 * WEIGHTS.nbytes


def test_what_is_left_out_keeps_the_model_from_being_replaced(host, model):
    before = files_in(model)
    result = host.optimize(host.load_graph(model), signature="other")
    with pytest.raises(errors.FailedPreconditionError, match="lacks the signature 'serving_def"):
        host.save_graph(result.graph, model)
    assert files_in(model) == before


def test_other_graphs_are_named_if_the_chosen_checkpoint_cannot_serve_them(host, tagged, tmp_path):
    graph = host.optimize(host.load_graph(tagged, checkpoint=tagged.parent / "trainable")).graph
    with pytest.warns(errors.TfhostWarning, match=r"lacks the graphs with other tags \(train; "):
        host.save_graph(graph, tmp_path)


def test_a_name_in_a_warning_stays_text(model, tmp_path):
    (model / "\x1b[2J").touch()
    assert "(\\x1b[2J)" in run_tfhost("optimize", model, "-o", tmp_path / "small").stderr


def test_warm_up_requests_that_may_no_longer_fit_are_named(host, model, tmp_path):
    graph = host.optimize(host.load_graph(model), signature="other").graph
    with pytest.warns(errors.TfhostWarning, match="warmup_requests .* needs the signature 'serv"):
        host.save_graph(graph, tmp_path / "small")


def test_collections_are_kept_or_named(tf, host, tmp_path):
    v1, model = tf.compat.v1, tmp_path / "model"
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 80), "x")
        y = (hidden := x @ v1.Variable(WEIGHTS)) * 2
        for name, value in {"labels": "cat", "limit": 0.5, "results": y, "taps": hidden}.items():
            v1.add_to_collection(name, value)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(model), {"x": x}, {"y": y})
    graph = host.optimize(host.load_graph(model)).graph
    with pytest.raises(errors.FailedPreconditionError, match="lacks the collections 'taps';"):
        host.save_graph(graph, model)
    with pytest.warns(errors.TfhostWarning, match="lacks the collections 'taps'$"):
        host.save_graph(graph, tmp_path / "small")
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], str(tmp_path / "small"))
        assert v1.get_collection("labels") + v1.get_collection("limit") == [b"cat", 0.5]
        assert_matches(*session.run(v1.get_collection("results"), {"x:0": X}), X @ WEIGHTS * 2)


def test_tensorflow_can_save_the_result_again_with_its_weights(tf, host, model, tmp_path):
    host.save_graph(host.optimize(host.load_graph(model)).graph, tmp_path / "small")
    loaded = tf.saved_model.load(tmp_path / "small", ["serve"])
    assert [x.shape for x in loaded.variables] == [WEIGHTS.shape] * 2
    tf.saved_model.save(loaded, tmp_path / "again", loaded.signatures["other"])
    again = tf.saved_model.load(tmp_path / "again")
    results = again.signatures["serving_default"](x=tf.constant(X))
    assert_matches(results["y"], X @ WEIGHTS @ WEIGHTS.T * 2)


def test_a_graph_def_names_what_it_cannot_hold(model, tmp_path):
    said = run_tfhost("optimize", model, "-o", tmp_path / "small.pb").stderr
    assert all(part in said for part in ("'other'", "train; serve,gpu", "assets.extra", "labels"))


def test_an_earlier_output_is_replaced_unless_files_were_added_to_it(host, model, tmp_path):
    graph = host.optimize(host.load_graph(model)).graph
    for _ in range(2):
        host.save_graph(graph, tmp_path / "small")
    (tmp_path / "small/assets.extra/mine").write_text("mine")
    with pytest.raises(errors.AlreadyExistsError, match=r"assets\.extra/mine"):
        host.save_graph(graph, tmp_path / "small")


@pytest.mark.parametrize(
    "command",
    [
        "optimize model -o small --report model/saved_model.pb",
        "optimize model -o small.pb --report ./small.pb",
        "optimize model -o small --report small/report.html",
        "optimize model -o small --inputs in.npz --report link.html",
        "optimize model -o model/variables",
        "optimize model -o model/keras_metadata.pb",
        "run model --inputs in.npz -o in.npz",
        "run model --inputs in.npz --profile model/variables/variables.index",
        "run model --feed x=@x.json -o y.json --profile x.json",
        "diff model model --report model/saved_model.pb",
    ],
)
def test_no_output_overwrites_an_input_or_another_output(model, tmp_path, command):
    np.savez(tmp_path / "in.npz", x=X)
    (tmp_path / "x.json").write_text(str(X.tolist()))
    (tmp_path / "link.html").symlink_to("in.npz")
    before = files_in(tmp_path)
    assert "would overwrite" in run_tfhost(*command.split(), status=1, cwd=tmp_path).stderr
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("link", ["assets/vocabulary", "assets/labels/more", "assets.extra"])
def test_a_link_out_of_the_model_stays_a_link(host, model, tmp_path, link):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_text("private")
    shutil.rmtree(model / "assets.extra")
    (model / link).symlink_to(outside / "private" if link.endswith("vocabulary") else outside)
    (model / "assets/inside").symlink_to("labels/en.txt")
    graph = host.optimize(host.load_graph(model)).graph
    with pytest.warns(errors.TfhostWarning, match=f"{link} is a link that leads out"):
        host.save_graph(graph, tmp_path / "linked")
    assert (tmp_path / "linked" / link).resolve() == (model / link).resolve()
    assert (tmp_path / "linked/assets/inside").read_text() == "assets/labels/en.txt"
    host.save_graph(graph, tmp_path / "copied", allow_io=True)
    assert not (tmp_path / "copied" / link).is_symlink()
    assert b"private" in files_in(tmp_path / "copied").values()


@pytest.mark.filterwarnings("ignore:cannot verify")
def test_a_missing_asset_is_an_error_only_if_a_signature_needs_it(tf, host, tmp_path):
    graph = host.load_graph(load_case("more/wanted/public-missing-unused-asset").model)
    with pytest.warns(errors.TfhostWarning, match="foo.txt is missing; no signature needs it"):
        host.save_graph(host.optimize(graph).graph, tmp_path / "unused")

    (tmp_path / "words.txt").write_text("words")
    module = tf.Module()
    module.words = tf.saved_model.Asset(tmp_path / "words.txt")
    read = tf.function(lambda: {"text": tf.io.read_file(module.words)}, [])
    tf.saved_model.save(module, tmp_path / "model", read)
    (tmp_path / "model/assets/words.txt").unlink()
    graph = host.optimize(host.load_graph(tmp_path / "model")).graph
    with pytest.raises(errors.NotFoundError, match="missing, and 'serving_default' needs it"):
        host.save_graph(graph, tmp_path / "needed")


@pytest.mark.parametrize("functional", [False, True])
def test_weights_inside_loops_and_branches_become_variables(tf, host, tmp_path, functional):
    v1 = tf.compat.v1
    if not functional:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:

            def inner(j, x):
                return j + 1, tf.cond(j > 0, lambda: x @ WEIGHTS, lambda: x @ (WEIGHTS * 2))

            def outer(i, x):
                return i + 1, tf.while_loop(lambda j, _: j < 2, inner, [0, x])[1] @ WEIGHTS.T

            x = v1.placeholder(tf.float32, (None, 80), "x")
            tf.identity(tf.while_loop(lambda i, _: i < 2, outer, [0, x])[1], "y")
            v1.train.write_graph(graph, str(tmp_path), "model.pb", as_text=False)
    finally:
        v1.enable_control_flow_v2()
    original = host.load_graph(tmp_path / "model.pb")
    host.save_graph(host.optimize(original, outputs="y").graph, tmp_path / "small")
    written = host.load_graph(tmp_path / "small")
    assert ops(written)["VarHandleOp"] == 3
    assert max(x.attrs["value"].size for x in all_nodes(written) if x.op == "Const") < 10
    (expected,) = run_in_tensorflow(original, ["y"], {"x": X})
    assert_matches(run_in_session(tf, tmp_path / "small"), expected)
    loaded = tf.saved_model.load(tmp_path / "small")
    assert_matches(loaded.signatures["serving_default"](tf.constant(X))["y"], expected)


def lookup(table):
    b = Builder()
    b.Neg(b.Gather(table, b.input("x", (None,), "int32")), name="y")
    return b.graph()


@pytest.mark.parametrize("name", ["small", "small.pb"])
def test_the_stages_share_their_weights(host, tmp_path, name):
    table = np.arange(8 << 20, dtype=np.float32).reshape(-1, 64)
    host.save_graph(host.optimize(lookup(table)).graph, tmp_path / "model")
    tracemalloc.start()
    try:
        result = host.optimize(host.load_graph(tmp_path / "model"))
        optimizing = tracemalloc.get_traced_memory()[1]
        host.save_graph(result.graph, tmp_path / name)
        saving = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.report.verified
    assert optimizing < 1.3 * table.nbytes
    # The second copy is the written model, loaded afresh.
    assert saving < 2.5 * table.nbytes


def test_a_fault_in_writing_is_caught_and_replaces_nothing(host, model, monkeypatch):
    before, write_bundle = files_in(model), directory.write_bundle

    def halving(files, prefix, tensors, *rest):
        write_bundle(files, prefix, [(key, dtype, x / 2) for key, dtype, x in tensors], *rest)

    graph = host.optimize(host.load_graph(model)).graph
    monkeypatch.setattr(directory, "write_bundle", halving)
    with pytest.raises(errors.VerificationError, match="as it was written gives other results"):
        host.save_graph(graph, model)
    assert files_in(model) == before


def with_op(name, kernel):
    tfhost.register_op(name, inputs=["x: float"], outputs=["y: float"], stateful=True)(kernel)
    b = Builder()
    b.types[Ref("custom")] = b.types[x := b.Identity(b.input("x", (4,)))]
    b.Neg(b.add(make_node(name, "custom", [x])), name="y")
    return b.graph()


@pytest.mark.filterwarnings("ignore:the result has ops")
def test_no_pass_is_blamed_where_the_original_disagrees_with_itself(host):
    calls = itertools.count()
    graph = with_op("Drifting", lambda x: x + np.float32(next(calls)))
    with pytest.warns(errors.TfhostWarning, match="the original gives other results each time"):
        assert not host.optimize(graph).report.verified


@pytest.mark.parametrize("runs", [0, 2])
def test_running_out_of_memory_is_reported_as_that(host, runs):
    calls = itertools.count()
    graph = with_op(f"Greedy{runs}", lambda x: x if next(calls) < runs else np.empty(1 << 58, "b"))
    with pytest.raises(errors.ResourceExhaustedError, match=r"^out of memory while verifying"):
        host.optimize(graph)


def test_updates_of_frozen_variables_are_repaired(host):
    case = load_case("more/wanted/frozen-with-ref-switch")
    graph = host.optimize(host.load_graph(case.model), outputs="y").graph
    assert not {"RefSwitch", "AssignSub"} & ops(graph).keys()
    x = case.inputs["x"]
    assert_matches(*run_in_tensorflow(graph, ["y"], {"x": x, "training": True}), x - x.mean(0))


@pytest.mark.parametrize(
    ("node", "warning"),
    [
        (make_node("Neg", "y", ["x"], T="int32"), "will reject .* needs int32 values"),
        (make_node("CountUpTo", "y", ["c"], T="int32", limit=3), "will reject .* needs a variable"),
        (make_node("Mystery", "y", ["x"]), r"ops that TensorFlow lacks \(Mystery\)"),
        (make_node("CollectivePermute", "y", ["x", "c"], T="float32"), "tfhost cannot run"),
    ],
)
def test_a_result_that_cannot_run_has_a_warning_even_unverified(host, node, warning):
    x, c = make_node("Placeholder", "x", dtype="float32"), make_constant("c", np.int32(1))
    graph = Graph.of([x, c, node])
    with pytest.warns(errors.TfhostWarning) as caught:
        host.optimize(graph, outputs="y", verify=False)
    assert any(re.search(warning, str(each.message)) for each in caught)
