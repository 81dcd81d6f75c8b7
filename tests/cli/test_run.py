import json

import numpy as np
import pytest

from support.cases import load_case
from support.cli import run_tfhost
from support.needs import ROOT
from tfhost import errors
from tfhost.graph import Graph, make_node

DIGITS = ROOT / "examples/digits"


@pytest.fixture(scope="module")
def echo(host, tmp_path_factory):
    """A model that gives back its inputs."""
    nodes = []
    for name, dtype, shape in [("file", "float32", None), ("text", "string", [None])]:
        nodes.append(make_node("Placeholder", name, dtype=dtype, shape=shape))
        nodes.append(make_node("Identity", f"{name}_out", [name], T=dtype))
    path = tmp_path_factory.mktemp("echo") / "echo.pb"
    host.save_graph(Graph.of(nodes), path)
    return path


def test_outputs_are_guessed_and_printed():
    shown = run_tfhost("run", DIGITS / "model.pb", "--inputs", DIGITS / "samples.json").stdout
    assert "digit: int64 [4]\n[0, 3, 4, 7]" in shown
    assert "probabilities: float32 [4, 10]" in shown


@pytest.mark.parametrize("name", ["models/half-plus-two-tf2", "models/mtcnn"])
def test_npz_in_and_out(name, tmp_path):
    case = load_case(name)
    inputs, output = case.folder / "inputs.npz", tmp_path / "out.npz"
    run_tfhost("run", case.model, *case.flags, "--inputs", inputs, "-o", output)
    case.check(dict(np.load(output)))


@pytest.mark.parametrize(
    ("feeds", "expected"),
    [
        (
            ["file=[[1, 2.5]]", "text=two words"],
            {"file_out": [[1, 2.5]], "text_out": ["two words"]},
        ),
        (["file:0=(1., .5)", 'text=["a", "b"]'], {"file_out": [1, 0.5], "text_out": ["a", "b"]}),
        (["file=@x.npy", "text=@raw"], {"file_out": [3], "text_out": [{"b64": "/wA="}]}),
    ],
)
def test_feeds(echo, tmp_path, feeds, expected):
    np.save(tmp_path / "x.npy", np.float64([3]))
    (tmp_path / "raw").write_bytes(b"\xff\0")
    run_tfhost("run", echo, *(f"--feed={feed}" for feed in feeds), "-o", "out.json", cwd=tmp_path)
    assert json.loads((tmp_path / "out.json").read_text()) == expected


def test_output_keys_are_the_names_as_given(echo, tmp_path):
    (tmp_path / "in.json").write_text('{"file": 1, "text": [{"b64": "aGk="}]}', "utf-16")
    arguments = ["--inputs", "in.json", "--outputs", "file,text_out:0", "-o", "out.npz"]
    run_tfhost("run", echo, *arguments, cwd=tmp_path)
    saved = np.load(tmp_path / "out.npz")
    assert {key: saved[key].tolist() for key in saved} == {"file": 1, "text_out:0": [b"hi"]}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--feed", "fiel=1"], 1, "did you mean 'file'"),
        (["--feed", "file=x.npy"], 1, "for a file, write @x.npy"),
        (["--inputs", "pickled.npz"], 1, "pickled objects, which are never loaded"),
        (["--inputs", "broken.json"], 1, "broken.json: it is not valid JSON"),
        (["--inputs", "absent.npz"], 1, "absent.npz"),
        (["--signature", "predict"], 1, "has no signatures"),
        (["--feed", "file"], 2, "NAME=VALUE"),
        (["--outputs", "a", "--signature", "b"], 2, "not both"),
        (["-o", "out.csv"], 2, ".npz or .json"),
    ],
)
def test_failures(echo, tmp_path, arguments, status, message):
    np.savez(tmp_path / "pickled.npz", text=np.array([b"a"], object))
    (tmp_path / "broken.json").write_text('{"file": [1,}')
    assert message in run_tfhost("run", echo, *arguments, status=status, cwd=tmp_path).stderr


def test_inspect_a_saved_model():
    model = load_case("models/cifar-tf1").model
    summary = json.loads(run_tfhost("inspect", model, "--json").stdout)
    (image,) = summary["signatures"]["serving_default"]["inputs"].values()
    assert (image["dtype"], image["shape"]) == ("float32", [None, 32, 32, 3])
    assert summary["parameter_bytes"] >= next(model.glob("variables/*.data*")).stat().st_size
    assert summary["unsupported_ops"] == []


def test_inspect_lists_what_cannot_run(host, tmp_path):
    graph = host.load_graph(DIGITS / "model.pb")
    nodes = [*graph.nodes.values(), make_node("Mystery", "last", ["digit"])]
    host.save_graph(Graph.of(nodes), tmp_path / "model.pb")
    shown = run_tfhost("inspect", tmp_path / "model.pb").stdout
    assert "probabilities  float32 [?, 10]" in shown
    assert shown.endswith("Ops that this host cannot run\n  Mystery\n")


def test_names_reach_the_terminal_as_text(host, tmp_path):
    name = "a\x1b]0;title\x07\x9b\u202e"
    nodes = [
        make_node("Placeholder", name, dtype="float32"),
        make_node("Identity", f"{name}\nout", [name], T="float32"),
        make_node(f"Op{name}", "odd", [name]),
    ]
    host.save_graph(Graph.of(nodes), model := tmp_path / "model.pb")
    run = ["run", model, f"--feed={name}=1", "--outputs"]
    for arguments, status in [
        (["inspect", model], 0),
        ([*run, f"{name}\nout"], 0),
        ([*run, "odd"], 1),
    ]:
        done = run_tfhost(*arguments, status=status)
        shown = done.stdout + done.stderr
        assert r"a\x1b]0;title\x07\x9b\u202e" in shown
        assert shown.replace("\n", "").isprintable() and "\nout" not in shown.replace("  out", "")


@pytest.mark.parametrize("versions", ["min_consumer: 99999", "bad_consumers: 2474"])
def test_a_graph_that_needs_another_reader_is_refused(host, tmp_path, versions):
    (tmp_path / "g.pbtxt").write_text(f'node {{ name: "a" op: "NoOp" }} versions {{ {versions} }}')
    with pytest.raises(errors.UnimplementedError, match=r"g\.pbtxt: the graph .* version 2474"):
        host.load_graph(tmp_path / "g.pbtxt")
