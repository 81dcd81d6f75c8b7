import gzip
import io
import shutil
import zipfile

import numpy as np
import pytest

from support.cases import load_case
from support.needs import ROOT
from tfhost import errors
from tfhost.graph import serialize_graph

DIGITS = ROOT / "examples/digits/model.pb"
TEXT = """# caf\xe9
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node {
  name: "y"  # the output
  op: "Neg"
  input: "x"
  attr { key: "T" value { type: DT_FLOAT } }
}
"""


def copy_of(name, target):
    return shutil.copytree(load_case(name).model, target, copy_function=shutil.copyfile)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_text_as_people_save_it(host, tmp_path, encoding, newline):
    path = tmp_path / "misnamed.pb"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert host.session(host.load_graph(path)).run("y", {"x": 2}) == -2


@pytest.mark.parametrize("name", ["a/b/model.pb", "model.pbtxt"])
def test_a_saved_graph_loads_the_same(host, tmp_path, name):
    graph = host.load_graph(DIGITS)
    host.save_graph(graph, tmp_path / name)
    assert serialize_graph(host.load_graph(tmp_path / name)) == serialize_graph(graph)


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "{}")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"# nothing\n", "no nodes"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (zipped("metadata.json"), r"Keras archive \(\.keras\)"),
        (b"\x89HDF\r\n\x1a\n\0\0", "HDF5"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
        (b"\x08\x08\x12\x07pytorch", "ONNX"),
        (gzip.compress(b"model"), "gzip"),
        (b"<!DOCTYPE html>", "web page"),
        (b"Dear reader,", "text, but not a GraphDef"),
        (TEXT.replace("op:", "opp:").encode(), 'line 2: .*no field named "opp"'),
        (TEXT.replace('input: "x"', 'input: "z"').encode(), "input 'z', which is missing"),
        (TEXT.replace('input: "x"', 'input: "y"').encode(), "cycle"),
        (TEXT.replace('"y"', '"x"').encode(), "two nodes are named 'x'"),
        (DIGITS.read_bytes()[:3000], "truncated"),
        (bytes(range(250, 0, -1)), "truncated or corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(host, tmp_path, content, message):
    (tmp_path / "model.pb").write_bytes(content)
    with pytest.raises(errors.Error, match=f"model.pb: .*{message}"):
        host.load_graph(tmp_path / "model.pb")


def test_the_newest_version_or_the_file_itself(host, tmp_path):
    copy_of("models/cifar-tf1", tmp_path / "9")
    newest = copy_of("models/half-plus-two-tf2", tmp_path / "10")
    (tmp_path / "11").mkdir()
    for path in (tmp_path, newest / "saved_model.pb", f"file://{newest}/"):
        assert host.load_model(path).signatures["serving_default"](x=[4.0])["y"] == 4


def test_a_graph_finds_its_variables_from_another_directory(host, tmp_path, monkeypatch):
    monkeypatch.chdir(load_case("models/half-plus-two-tf2").model)
    graph = host.load_graph(".")
    monkeypatch.chdir(tmp_path)
    host.save_graph(graph, "copy")
    assert host.load_model("copy").signatures["serving_default"](x=[4.0])["y"] == 4


def test_a_wrong_path_tag_or_signature(host, tmp_path):
    path = load_case("models/half-plus-two-tf1").model
    with pytest.raises(FileNotFoundError, match="no such file"):
        host.load_model(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="it holds: nothing"):
        host.load_model(tmp_path)
    with pytest.raises(errors.NotFoundError, match="tags gpu; there are: serve"):
        host.load_model(path, tags="gpu")
    with pytest.raises(KeyError, match="did you mean 'serving_default'"):
        host.load_model(path).signatures["serving_defalt"]


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("variables.data-00000-of-00001", lambda data: b"\1" + data[1:], "fails its checksum"),
        ("variables.data-00000-of-00001", lambda data: data[:5], "truncated"),
        ("variables.data-00000-of-00001", lambda _: b"version https://git-lfs", "Git LFS"),
        ("variables.index", lambda data: data[:-1], "truncated"),
        ("variables.index", lambda data: data[:9] + b"\xff" + data[10:], "fails its checksum"),
        ("variables.index", None, "variables are missing"),
    ],
)
def test_damaged_variables(host, tmp_path, file, damage, message):
    model = copy_of("models/half-plus-two-tf1", tmp_path / "model")
    path = model / "variables" / file
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.rename(tmp_path / "elsewhere")
    with pytest.raises(errors.Error, match=message):
        host.load_model(model)


@pytest.mark.parametrize("name", ["models/half-plus-two-tf1", "models/half-plus-two-tf2"])
def test_a_resaved_model_keeps_its_variables_assets_and_signatures(tf, host, tmp_path, name):
    case, saved = load_case(name), tmp_path / "saved"
    host.save_graph(host.load_graph(case.model), saved)
    host.save_graph(host.load_graph(saved), saved)
    case.check(case.run(host, saved))
    assert host.load_model(saved).signatures.keys() == host.load_model(case.model).signatures.keys()
    assert (saved / "assets/foo.txt").read_bytes() == (case.model / "assets/foo.txt").read_bytes()
    loaded = tf.saved_model.load(str(saved))
    case.check(loaded.signatures[case.signature](x=tf.constant(case.inputs["x"])))


def test_a_graph_saved_as_a_model_gets_a_signature(tf, host, tmp_path):
    host.save_graph(host.load_graph(DIGITS), tmp_path / "saved")
    pixels = np.eye(8, dtype=np.float32)[None] * 16
    ours = host.load_model(tmp_path / "saved").signatures["serving_default"](pixels=pixels)
    loaded = tf.saved_model.load(str(tmp_path / "saved"))
    theirs = loaded.signatures["serving_default"](pixels=tf.constant(pixels))
    assert sorted(ours) == sorted(theirs) == ["digit", "probabilities"]
    np.testing.assert_allclose(ours["probabilities"], theirs["probabilities"], atol=1e-5)


def test_a_save_loses_nothing(host, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(errors.AlreadyExistsError, match="other files"):
        host.save_graph(host.load_graph(DIGITS), tmp_path)
    with_variables = host.load_graph(load_case("models/cifar-tf1").model)
    with pytest.raises(errors.FailedPreconditionError, match="cannot hold the model's variables"):
        host.save_graph(with_variables, tmp_path / "model.pb")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_save_over_a_saved_model_keeps_the_users_files(host, tmp_path):
    graph = host.load_graph(DIGITS)
    host.save_graph(graph, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(errors.AlreadyExistsError, match=r"such as notes\.txt"):
        host.save_graph(graph, tmp_path)
    with pytest.raises(errors.AlreadyExistsError, match="part of a SavedModel"):
        host.save_graph(graph, tmp_path / "saved_model.pb")
    assert (tmp_path / "notes.txt").exists()
    assert "serving_default" in host.load_model(tmp_path).signatures


def test_a_saved_model_without_a_schema_version(host, tmp_path):
    host.save_graph(host.load_graph(DIGITS), tmp_path)
    file = tmp_path / "saved_model.pb"
    version, rest = file.read_bytes()[:2], file.read_bytes()[2:]
    assert version == b"\x08\x01"
    file.write_bytes(rest)
    assert "serving_default" in host.load_model(tmp_path).signatures


def test_a_path_is_not_a_graph(host):
    with pytest.raises(errors.InvalidArgumentError, match="as from load_graph, not a str"):
        host.session("model.pb")
