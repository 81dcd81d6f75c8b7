"""The op families that load on first use, and those that need an extra."""

import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from support.builder import Builder
from support.needs import ROOT
from tfhost import errors
from tfhost.cli import inspect
from tfhost.graph import Graph, make_node
from tfhost.ops.core import registry


def test_an_ordinary_model_loads_none_and_a_user_may_replace_one():
    program = """if True:
        import sys, tfhost
        from tfhost.ops.core.registry import find_op

        def loaded():
            return [x for x in sys.modules if x.startswith(("tfhost.ops.rare", "icu", "jax"))]

        tfhost.Host().load_model(sys.argv[1]).session.run("digit", {"pixels": [[[0] * 8] * 8]})
        tfhost.register_op("UnicodeScript")(abs)
        tfhost.register_op("CaseFoldUTF8", inputs=["x: string"], outputs=["y: string"])(len)
        assert not (find_op("SaveV2") or find_op("ShardedFilename"))
        assert not loaded(), loaded()
        assert not {"tfhost.compat", "tfhost.execute.objects"} & sys.modules.keys()
        assert find_op("CTCLoss") and find_op("XlaCallModule")
        assert all(name.startswith("tfhost.") for name in loaded())
        assert (find_op("UnicodeScript").kernel, find_op("CaseFoldUTF8").kernel) == (abs, len)
    """
    subprocess.run([sys.executable, "-c", program, ROOT / "examples/digits/model.pb"], check=True)


def test_each_lazy_op_matches_its_familys_pattern():
    registry.registered_ops()
    assert len(registry._lazy_ops) > 150
    for name, found in registry._lazy_ops.items():
        module = found.kernel.__module__
        # An alias has its original's kernel.
        family = "xla" if name.startswith("Xla") else "rare"
        if module.startswith(registry._LAZY_PACKAGES):
            family = module.split(".")[2]
        assert family in registry._families_for(name), name


def test_a_missing_op_names_its_library_and_extra(host, monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_is_installed", lambda extra: False)
    module = {"version": 9, "module": "", "Sout": [], "Tout": [], "Tin": []}
    nodes = [
        make_node("Placeholder", "x", dtype="string"),
        make_node("CaseFoldUTF8", "folded", ["x"]),
        make_node("IO>DecodeDICOMImage", "image", ["folded"]),
        make_node("XlaCallModule", "module", **module),
    ]
    with pytest.raises(errors.UnimplementedError) as raised:
        host.session(Graph.of(nodes)).run([], {"x": "A"}, ["image", "module"])
    host.save_graph(Graph.of(nodes), tmp_path / "model.pb")
    shown = CliRunner().invoke(inspect.command, [str(tmp_path / "model.pb")], obj=host)
    for message in (str(raised.value), shown.output):
        assert "CaseFoldUTF8 from tensorflow-text, pip install 'tfhost[text]'" in message
        assert "XlaCallModule, pip install 'tfhost[xla]'" in message
        assert "IO>DecodeDICOMImage from tensorflow-io" in message


def test_a_frozen_table_that_cannot_be_filled_only_warns(host, tmp_path):
    b = Builder()
    table = b.HashTableV2(key_dtype="string", value_dtype="int64")
    filling = b.InitializeTableFromTextFileV2(table, "words.txt", key_index=-2, value_index=-1)
    b.NoOp(name="init_all_tables", controls=[filling])
    b.Neg(b.input("x"), name="y")
    host.save_graph(b.graph(), tmp_path / "model.pb")
    with pytest.warns(errors.TfhostWarning, match="tables are not initialized.*--allow-io"):
        model = host.load_model(tmp_path / "model.pb")
    assert model.session.run("y", {"x": np.float32(2)}) == -2
