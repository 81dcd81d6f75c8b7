"""A kind of extension that tfhost does not host is told so."""

import pytest

import tfhost
from support import needs
from support.compile import compile_plugin
from support.faulty import tiny_fs
from tfhost.errors import PluginError, TfhostWarning
from tfhost.plugins import PluginSet

ENTRY_POINTS = [
    ("SE_InitPlugin", "device"),
    ("TFNPD_InitPlugin", "device"),
    ("TF_InitProfiler", "profiler"),
]


@pytest.mark.parametrize(("entry", "kind"), ENTRY_POINTS)
def test_a_device_or_profiler_plugin(tmp_path, entry, kind):
    path = compile_plugin(tmp_path / "libvendor.so", f"void {entry}(void) {{}}")
    with pytest.raises(PluginError, match=rf"a {kind} plugin \({entry}\).* does not host that"):
        tfhost.Host().load_plugin(path)


def test_its_other_parts_are_used(tmp_path):
    tiny_fs(tmp_path / "libvendor.so", extra="void SE_InitPlugin(void) { abort(); }")
    with pytest.warns(TfhostWarning, match="device plugin .* does not host .* the rest is used"):
        assert "tiny" in PluginSet([tmp_path]).schemes()


def test_when_they_fail_the_device_is_named_too(tmp_path):
    path = tiny_fs(tmp_path / "libvendor.so", "abort()", extra="void SE_InitPlugin(void) {}")
    with pytest.raises(PluginError, match=r"device plugin .* the rest failed: .*SIGABRT"):
        tfhost.Host().load_plugin(path)


def test_a_cxx_op_library():
    (path,) = needs.dependency("tensorflow-io").rglob("libtensorflow_io.so")
    with pytest.raises(PluginError, match=r"C\+\+ op library.* does not host that part"):
        tfhost.Host().load_plugin(path)


def test_one_in_a_default_place_is_listed_without_a_warning(tmp_path, monkeypatch):
    compile_plugin(tmp_path / "tfhost/plugins/libgpu.so", "void SE_InitPlugin(void) {}")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    plugins = PluginSet()
    assert "file" in plugins.schemes()
    assert "device plugin" in plugins.libraries()[0].reason
