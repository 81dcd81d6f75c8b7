"""`tfhost.gfile` beside `tf.io.gfile`: the same calls give the same results, errors and files."""

import inspect
import io
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfhost import errors, gfile

FILES = {
    "a.txt": b"one\ntwo\r\n\nthree",
    "b.bin": bytes(range(256)),
    "empty": b"",
    "text": "na\u00efve\n".encode(),
    ".hidden": b"h",
    "x[1]": b"brackets",
    "x1": b"digit",
    "star*": b"star",
    "d/a.txt": b"inner",
    "d/sub/a.txt": b"deep",
    "d2/b.txt": b"other",
}


def populate(root):
    (root / "void").mkdir(parents=True)
    for name, data in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def snapshot(root):
    return {
        str(path.relative_to(root)): path.is_dir() or path.read_bytes() for path in root.rglob("*")
    }


def attempt(call, *arguments):
    """The result, or the kind of error."""
    try:
        return call(*arguments)
    except Exception as error:
        code = getattr(error, "error_code", None)
        return type(error).__name__ if code is None else errors.Code(code).name


def session(name, mode, *steps):
    """Opens a file, calls the named methods in turn, and closes it."""

    def run(api):
        file = api.GFile(name, mode)
        calls = [(step,) if isinstance(step, str) else step for step in (*steps, "close")]
        return [attempt(getattr(file, method), *arguments) for method, *arguments in calls]

    return pytest.param(run, id=f"{name}:{mode}:{steps}")


def call(function, *arguments):
    def run(api):
        result = getattr(api, function)(*arguments)
        if function == "stat":
            return result.is_directory or (result.length, result.mtime_nsec > 10**18)
        if function == "walk":
            return sorted((top, sorted(dirs), sorted(files)) for top, dirs, files in result)
        return sorted(result) if isinstance(result, list) else result

    return pytest.param(run, id=f"{function}{arguments}")


PATHS = ["a.txt", "d", "d/", "void", "missing", "missing/below", "a.txt/below", "", b"d", Path("d")]
ONE_PATH = ["exists", "isdir", "listdir", "stat", "walk", "mkdir", "makedirs", "remove", "rmtree"]
PAIRS = [
    ("a.txt", "new"),
    ("a.txt", "b.bin"),
    ("a.txt", "missing/new"),
    ("missing", "new"),
    ("missing", "a.txt"),
    ("empty", "d/new"),
]
PATTERNS = [
    *["*", "*.txt", "?.*", "d*", "d/*", "*/*", "*/a.txt", "**", "**/a.txt", "d/**/a.txt", ".*"],
    *["[ab].*", "[a-b]*", "[^a]*", "[!a]*", "x[1]", r"x\[1]", r"star\*", "x[[]1]", "[", "[z-a]"],
    *["a.txt", "missing", "missing/*", "a.txt/*", "void/*", "d", "", "*t*t*", "d/sub/../*.txt"],
    *["d/", "*/", "d/./*"],
]

SCENARIOS = [
    *(call(function, path) for function in ONE_PATH for path in PATHS),
    *(
        call(function, *pair, overwrite)
        for function in ("copy", "rename")
        for pair in PAIRS
        for overwrite in (False, True)
    ),
    call("rename", "d", "moved"),
    call("rename", "d", "void", True),
    call("rename", "d", "d2", True),
    call("rename", "d", "a.txt", True),
    call("rename", "d", "d/sub/in"),
    call("rename", "a.txt", "d", True),
    call("rename", "a.txt", "a.txt", True),
    call("copy", "a.txt", "d", True),
    call("join", "a", "b", "c"),
    call("join", "gs://bucket", "a/", "b"),
    call("join", "ram://a", "/b"),
    call("join", Path("a"), "b"),
    call("walk", "."),
    session("a.txt", "r", "read", "read", "tell", "size"),
    session("a.txt", "rb", ("read", 2), "tell", "readline", "readlines", "readline", "next"),
    session("a.txt", "r", "readline", "next", "tell", "readlines"),
    session("b.bin", "rb", ("seek", 10), ("read", 3), ("seek", -2, 1), ("read", 0), ("read", 999)),
    session("b.bin", "rb", ("seek", -6, 2), "read", ("seek", 256), "read", ("seek", 0, 3)),
    session("b.bin", "rb", ("seek", 300), "tell", "read", ("seek", -1), "seek", ("read", -2)),
    session("b.bin", "rb", "readlines", "seekable", "fileno", ("write", b"x"), "flush"),
    session("b.bin", "r", "read"),
    session("text", "r", ("read", 4), "tell", "read"),
    session("empty", "r", "read", "readlines", "size"),
    session("missing", "r"),
    session("missing", "r", "read", "size", "tell"),
    session("d", "r", "read"),
    session("d", "w", ("write", "x")),
    session("a.txt", "w"),
    session("new", "a"),
    session("missing/new", "w", ("write", "x")),
    session("new", "w", ("write", "\u00e9"), ("write", b"x"), "tell", "flush", "size", "read"),
    session("new", "wb", ("write", "text"), ("write", bytearray(b"!")), ("write", 5), ("seek", 0)),
    session("a.txt", "ab", ("write", b"+"), "tell"),
    session("a.txt", "a+", ("read", 3), ("write", "+"), "flush", "size"),
    session("a.txt", "r+", "readline"),
    session("a.txt", "r+", ("write", "new"), "flush", "read"),
    session("new", "w+", ("write", "abc"), "flush", "read", ("write", "d"), "tell"),
    session("a.txt", "x"),
    session("a.txt", "rt"),
]


def side_by_side(tf, tmp_path, monkeypatch, scenario):
    outcomes = []
    for api in (gfile, tf.io.gfile):
        root = tmp_path / str(len(outcomes))
        populate(root)
        monkeypatch.chdir(root)
        outcomes.append((attempt(scenario, api), snapshot(root)))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_same_as_tensorflow(tf, tmp_path, monkeypatch, scenario):
    side_by_side(tf, tmp_path, monkeypatch, scenario)


@pytest.fixture(scope="module")
def populated(tmp_path_factory):
    populate(root := tmp_path_factory.mktemp("glob"))
    return root


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("prefix", ["{}/", "file://{}/", "./", ""])
def test_glob_as_tensorflow(tf, populated, monkeypatch, prefix, pattern):
    monkeypatch.chdir(populated)
    pattern = prefix.format(populated) + pattern
    assert gfile.glob(pattern) == sorted(tf.io.gfile.glob(pattern))


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*"*?adtx1/", "[a-d]", "[^x]", ".txt", "\\*"]), max_size=5))
def test_random_globs_as_tensorflow(tf, populated, terms):
    pattern = os.path.normpath(f"{populated}/{''.join(terms)}")
    assert gfile.glob([pattern]) == sorted(tf.io.gfile.glob([pattern]))


def test_every_public_name_with_its_parameters(tf):
    names = [name for name in dir(tf.io.gfile) if not name.startswith("_")]
    assert names == gfile.__all__
    for name in set(names) - {"GFile"}:
        ours, theirs = (inspect.signature(getattr(api, name)) for api in (gfile, tf.io.gfile))
        assert [(p.name, p.default) for p in ours.parameters.values()] == [
            (p.name, p.default) for p in theirs.parameters.values()
        ]
    assert {name for name in dir(tf.io.gfile.GFile) if name[0] != "_"} <= set(dir(gfile.GFile))


def test_ram_as_tensorflow(tf):
    def story(api):
        api.makedirs("ram://story/made")
        for name, mode in [("a", "w"), ("a", "a"), ("made/b", "w")]:
            with api.GFile(f"ram://story/{name}", mode) as file:
                file.write(name)
        api.copy("ram://story/a", "ram://story/c")
        api.rename("ram://story/c", "ram://story/d")
        results = [
            api.GFile("ram://story/d").read(),
            api.stat("ram://story/a").length,
            sorted(api.listdir("ram://story")),
            sorted(api.glob("ram://story/?")),
            api.isdir("ram://story/made"),
            attempt(api.GFile("ram://story/c").read),
        ]
        api.rmtree("ram://story")
        return [*results, api.exists("ram://story/a")]

    assert story(gfile) == story(tf.io.gfile)


def test_a_closed_file_raises_where_tensorflow_would_truncate_it():
    with gfile.GFile("ram://closed", "w") as file:
        file.write("kept")
    with pytest.raises(ValueError, match="closed"):
        file.write("again")
    assert gfile.GFile("ram://closed").read() == "kept"


def test_a_text_read_does_not_split_a_character():
    with gfile.GFile("ram://split", "w") as file:
        file.write("a\u65e5b")
    with gfile.GFile("ram://split") as file:
        assert [file.read(2), file.read(2)] == ["a\u65e5", "b"]


def test_errors_are_tensorflows_by_name_and_pythons_by_kind(tmp_path):
    with pytest.raises(errors.NotFoundError) as caught:
        gfile.GFile(tmp_path / "missing").read()
    assert isinstance(caught.value, FileNotFoundError)
    assert str(tmp_path / "missing") in caught.value.message


def test_libraries_take_a_gfile():
    with gfile.GFile("ram://array.npy", "wb") as file:
        np.save(file, np.arange(5))
    assert np.load(gfile.GFile("ram://array.npy", "rb")).tolist() == [0, 1, 2, 3, 4]
    with gfile.GFile("ram://object.pickle", "wb") as file:
        pickle.dump({"a": 13}, file)
    assert pickle.load(gfile.GFile("ram://object.pickle", "rb")) == {"a": 13}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("name", "content")
    with gfile.GFile("ram://archive.zip", "wb") as file:
        file.write(packed.getvalue())
    assert zipfile.ZipFile(gfile.GFile("ram://archive.zip", "rb")).read("name") == b"content"


def test_gfile_loads_nothing_heavy_and_saves_a_file_left_open(tmp_path):
    script = """if True:
        import sys
        from tfhost import gfile
        gfile.GFile(sys.executable, "rb").read(4)
        left_open = gfile.GFile(sys.argv[1], "w")
        left_open.write("saved")
        print(sorted({"numpy", "google.protobuf", "fsspec"} & set(sys.modules)))
    """
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "f"], text=True)
    assert output == "[]\n"
    assert (tmp_path / "f").read_text() == "saved"
