"""The comparison fails on each kind of break, and passes each kind of addition."""

import shutil

import click
import pytest

import tfhost
from api import c_surface, python_surface, surface
from api.compare import breaks, parse
from support.needs import ROOT
from tfhost.graph.spec import parse_signature


@pytest.mark.parametrize(
    ("old", "new", "is_fine"),
    [
        ("(a, b=1)", "(a, b=1, c=2, *, d=3)", True),
        ("(a, b)", "(a, b=1)", True),
        ("(a, *, b=1, c=2)", "(a, c=2, *, b=1)", True),
        ("(a, /)", "(renamed)", True),
        ("(a)", "(a, *rest, **more)", True),
        ("(a, b=1)", "(a)", False),
        ("(a, b=1)", "(a, c=2, b=1)", False),
        ("(a, b)", "(b, a)", False),
        ("(a)", "(renamed)", False),
        ("(a)", "(a, /)", False),
        ("(a)", "(a, b)", False),
        ("(a)", "(a, *, b)", False),
        ("(a, b=1)", "(a, *, b=1)", False),
        ("(a=1)", "(a=2)", False),
        ("(*, a=None)", "(*, a)", False),
        ("(a, *rest)", "(a)", False),
        ("(a, *rest)", "(a, b=1, *rest)", False),
        ("(**more)", "()", False),
        ("(a)", "", False),
    ],
)
def test_signatures(old, new, is_fine):
    assert (not breaks({"f": old}, {"f": new})) == is_fine


def test_the_removal_of_any_released_name_is_named():
    released = parse(surface.SNAPSHOT.read_text())
    assert breaks(released, {}) == [f"{name} is gone" for name in released]


def test_changes_to_the_real_package(monkeypatch):
    before = python_surface.surface()
    monkeypatch.delattr(tfhost.Host, "rescan")
    monkeypatch.delattr(type(tfhost.Host().fs), "set_options")
    monkeypatch.setattr(tfhost.gfile, "exists", lambda uri: True)
    monkeypatch.setattr(tfhost.Host, "added", lambda self, x: None, raising=False)
    assert breaks(before, python_surface.surface()) == [
        "HostFileSystem.set_options is gone",
        "tfhost.Host.rescan is gone",
        "tfhost.gfile.exists was `(path)` and is now `(uri)`",
    ]


def test_a_new_abstract_method_breaks_subclasses():
    assert breaks({"C": ""}, {"C": "", "C.run": "required (x)"})


@pytest.mark.parametrize(
    ("parameters", "is_fine"),
    [
        ([click.Option(["-o", "--out", "--to"]), click.Option(["--new"])], True),
        ([click.Option(["--out"])], False),
        ([click.Option(["-o", "--out"], is_flag=True)], False),
        ([click.Option(["-o", "--out"], required=True)], False),
        ([click.Option(["-o", "--out"]), click.Option(["--new"], required=True)], False),
        ([click.Option(["-o", "--out"]), click.Argument(["path"])], False),
    ],
)
def test_flags(parameters, is_fine):
    old = surface.command(click.Command("c", params=[click.Option(["-o", "--out"])]), "$ c")
    new = surface.command(click.Command("c", params=parameters), "$ c")
    assert (not breaks(old, new)) == is_fine


@pytest.mark.parametrize(
    ("inputs", "attrs", "is_fine"),
    [
        (["x: float"], ["a: int = 1", "b: {'P', 'Q', 'R'} = 'P'", "c: bool = false"], True),
        (["x: float", "more: n * float"], ["a: int = 1", "b: {'P', 'Q'}", "n: int = 0"], True),
        (["x: float"], ["a: int = 1", "b: {'P', 'Q'}", "c: bool"], False),
        (["x: float"], ["a: int = 2", "b: {'P', 'Q'}"], False),
        (["x: float"], ["a: int = 1", "b: {'P'}"], False),
        (["x: float"], ["b: {'P', 'Q'}"], False),
        (["x: double"], ["a: int = 1", "b: {'P', 'Q'}"], False),
        (["x: float", "z: float"], ["a: int = 1", "b: {'P', 'Q'}"], False),
    ],
)
def test_ops(inputs, attrs, is_fine):
    old = parse_signature("_HostX", ["x: float"], ["y: float"], ["a: int = 1", "b: {'P', 'Q'}"])
    new = parse_signature("_HostX", inputs, ["y: float"], attrs)
    assert (not breaks(surface.op(old), surface.op(new))) == is_fine


@pytest.fixture(scope="module")
def headers():
    return c_surface.headers()


@pytest.mark.parametrize(
    ("header", "old", "new", "broken"),
    [
        ("buffer", "TF_Buffer* buffer);", "TF_Buffer* renamed);", None),
        ("filesystem", "} TF_WritableFileOps;", "int more; } TF_WritableFileOps;", None),
        ("buffer", "} TF_Buffer;", "int more; } TF_Buffer;", "struct TF_Buffer was"),
        ("filesystem", "int64_t (*tell)", "void* more; int64_t (*tell)", "Ops.tell was"),
        ("buffer", "  size_t length;", "  int64_t length;", "TF_Buffer.length was"),
        ("buffer", "TF_NewBuffer(void)", "TF_NewBuffer(int)", "function TF_NewBuffer was"),
        ("buffer", "TF_NewBuffer(void)", "TF_MakeBuffer(void)", "function TF_NewBuffer is gone"),
        ("filesystem", "Type_Real = 1", "Type_Real = 7", "Type_Real was"),
        ("filesystem", "  void* token;", "", "(2.21) struct TF_TransactionToken"),
        ("graph", "GO_MAJOR 0", "GO_MAJOR 1", "macro GO_MAJOR was"),
    ],
)
def test_headers(headers, tmp_path, header, old, new, broken):
    include = shutil.copytree(ROOT / "plugin_abi/include", tmp_path / "include")
    file = include / f"tfhost/{header}.h"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    found = "\n".join(breaks(headers, c_surface.headers(include)))
    assert broken in found if broken else not found
