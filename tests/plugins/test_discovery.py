import os
import subprocess
import sys

import pytest

from support.compile import compile_plugin
from support.faulty import tiny_fs
from tfhost.errors import NotFoundError, PluginError, TfhostWarning
from tfhost.plugins import PluginSet

pytestmark = pytest.mark.filterwarnings("error::tfhost.errors.TfhostWarning")

COUNT_LOADS = 'FILE* log = fopen(getenv("LOAD_LOG"), "a"); fputc(46, log); fclose(log)'


def python(code, *args, **environment):
    command = [sys.executable, "-c", code, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def schemes_in_new_process(folder, **environment):
    code = "import sys, tfhost.plugins as p; print(*p.PluginSet(sys.argv[1:]).schemes())"
    return python(code, folder, **environment).split()


@pytest.fixture
def loads(tmp_path, monkeypatch):
    """Counts how often a plugin built with COUNT_LOADS was initialised, in any process."""
    log = tmp_path / "loads"
    log.touch()
    monkeypatch.setenv("LOAD_LOG", str(log))
    return lambda: len(log.read_text())


def test_bad_libraries_do_not_stop_the_others(tmp_path):
    tiny_fs(tmp_path / "liba.so", "abort()")
    (tmp_path / "libb.so").write_text("text")
    (tmp_path / "libc.so").symlink_to("nowhere")
    tiny_fs(tmp_path / "libd.so.1")
    (tmp_path / "README").write_text("not looked at")
    plugins = PluginSet([tmp_path])
    with pytest.warns(TfhostWarning) as caught:
        assert plugins.schemes()["tiny"].library == str(tmp_path / "libd.so.1")
    assert len(caught) == 3
    plugins.schemes()  # Each is reported once.
    states = [library.state for library in plugins.libraries() if library.chosen]
    assert states == ["refused", "refused", "refused", "ready"]


def test_a_library_is_tried_once_and_loaded_on_first_use(tmp_path, loads):
    tiny_fs(tmp_path / "libtiny.so", COUNT_LOADS)
    provider = PluginSet([tmp_path]).schemes()["tiny"]
    assert "tiny" in schemes_in_new_process(tmp_path)
    assert loads() == 1
    assert provider.open() is PluginSet([tmp_path]).schemes()["tiny"].open()
    assert loads() == 2


def test_a_crash_is_remembered_until_the_library_is_named(tmp_path, loads):
    path = tiny_fs(tmp_path / "libtiny.so", f"{COUNT_LOADS}; abort()")
    for _ in range(2):
        assert "tiny" not in schemes_in_new_process(tmp_path)
    assert loads() == 1
    with pytest.raises(PluginError, match="SIGABRT"):
        PluginSet().load(path)
    assert loads() == 2


def test_a_hang_is_remembered_until_the_time_limit_grows(tmp_path):
    PluginSet().schemes()
    tiny_fs(tmp_path / "libtiny.so", 'if (getenv("HANG")) pause()')
    assert "tiny" not in schemes_in_new_process(tmp_path, HANG="1", TFHOST_LOAD_TIMEOUT="0.5")
    assert "tiny" not in schemes_in_new_process(tmp_path, TFHOST_LOAD_TIMEOUT="0.5")
    assert "tiny" in schemes_in_new_process(tmp_path)


def test_rescan_notices_that_a_missing_dependency_has_arrived(tmp_path):
    sdk = compile_plugin(tmp_path / "sdk/libarriving.so", "int x;")
    tiny_fs(tmp_path / "libtiny.so", flags=["-Wl,--no-as-needed", sdk])
    sdk.unlink()
    plugins = PluginSet([tmp_path])
    with pytest.warns(TfhostWarning, match="it needs .*libarriving.so"):
        plugins.schemes()
    compile_plugin(sdk, "int x;")
    plugins.rescan()
    assert "tiny" in plugins.schemes()


def test_a_damaged_cache_is_a_miss(tmp_path):
    tiny_fs(tmp_path / "libtiny.so")
    schemes_in_new_process(tmp_path, XDG_CACHE_HOME=str(tmp_path))
    entries = sorted(tmp_path.glob("tfhost/plugins/*.json"))
    for entry, garbage in zip(entries, ['[["', "[1, 2, 3]"], strict=True):
        entry.write_text(garbage)
    assert "tiny" in schemes_in_new_process(tmp_path, XDG_CACHE_HOME=str(tmp_path))


@pytest.mark.parametrize(("has_temporary_directory", "tries"), [(True, 1), (False, 2)])
def test_without_a_writable_home(tmp_path, loads, has_temporary_directory, tries):
    tiny_fs(tmp_path / "libtiny.so", COUNT_LOADS)
    nowhere = "/dev/null/nowhere"
    spare = str(tmp_path) if has_temporary_directory else nowhere
    for _ in range(2):
        found = schemes_in_new_process(tmp_path, HOME=nowhere, XDG_CACHE_HOME="", TMPDIR=spare)
        assert "tiny" in found
    assert loads() == tries


def test_rescan_sees_new_changed_and_removed_libraries(tmp_path):
    plugins = PluginSet([tmp_path])
    assert "one" not in plugins.schemes()
    path = tiny_fs(tmp_path / "libtiny.so", scheme="one")
    assert "one" not in plugins.schemes()
    plugins.rescan()
    plugins.schemes()["one"].open()

    tiny_fs(path, scheme="two")
    plugins.rescan()
    assert "delete_file" in plugins.schemes()["two"].open().capabilities
    assert "one" not in plugins.schemes()

    path.unlink()
    plugins.rescan()
    assert "two" not in plugins.schemes()


def test_a_library_that_turns_bad_after_discovery_is_tried_again(tmp_path):
    path = tiny_fs(tmp_path / "libtiny.so")
    provider = PluginSet([tmp_path]).schemes()["tiny"]
    tiny_fs(path, "abort()")
    with pytest.raises(PluginError, match="SIGABRT"):
        provider.open()


def test_earlier_places_win(tmp_path, monkeypatch):
    folders = ["given", "listed", "data/tfhost/plugins"]
    paths = [tiny_fs(tmp_path / folder / "libtiny.so", scheme="file") for folder in folders]
    monkeypatch.setenv("TFHOST_PLUGIN_PATH", str(tmp_path / "listed"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    plugins = PluginSet([tmp_path / "given"])
    found = [(library.path, library.chosen) for library in plugins.providing("filesystem")]
    assert found[:3] == list(zip(map(str, paths), [True, True, False], strict=True))
    assert plugins.schemes()["file"].library == str(paths[0])
    assert plugins.schemes()[""].library.endswith("libposix_fs.so")


def test_the_working_directory_is_never_searched(tmp_path, monkeypatch):
    tiny_fs(tmp_path / "libtiny.so")
    tiny_fs(tmp_path / "tfhost/plugins/libtiny.so")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFHOST_PLUGIN_PATH", "::")
    monkeypatch.setenv("XDG_DATA_HOME", ".")
    assert "tiny" not in PluginSet().schemes()


def test_a_given_directory_must_exist(tmp_path):
    with pytest.raises(NotFoundError, match=r"plugin directory .*absent"):
        PluginSet([tmp_path / "absent"])


def test_only_an_explicit_load_raises_on_a_conflict(tmp_path):
    first, second = (tiny_fs(tmp_path / name) for name in ("liba.so", "libb.so"))
    plugins = PluginSet([tmp_path])
    plugins.load(first)
    plugins.load(first)
    with pytest.raises(PluginError, match=f"'tiny' is already served by {first}"):
        plugins.load(second)


@pytest.mark.parametrize("exposed", ["file", "directory"])
def test_a_library_that_others_can_write_to_never_runs(tmp_path, loads, exposed):
    path = tiny_fs(tmp_path / "plugins/libtiny.so", COUNT_LOADS)
    (path if exposed == "file" else path.parent).chmod(0o777)
    plugins = PluginSet([path.parent])
    with pytest.warns(TfhostWarning, match="other users can write .* chmod"):
        assert "tiny" not in plugins.schemes()
    with pytest.raises(PluginError, match="other users can write"):
        plugins.load(path)
    assert plugins.libraries()[0].state == "skipped"
    assert loads() == 0


def test_a_library_without_an_entry_point_is_reported_only_where_the_user_put_it(
    tmp_path, monkeypatch
):
    path = compile_plugin(tmp_path / "tfhost/plugins/libother.so", "int x;")
    with pytest.warns(TfhostWarning, match="no entry point"):
        PluginSet([path.parent]).schemes()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert "file" in PluginSet().schemes()


def test_a_warm_start_imports_nothing_slow():
    code = """if True:
        import sys
        from tfhost.plugins import PluginSet
        PluginSet().schemes()["file"].open().open_reader(sys.executable).read(0, 4)
        print(*sys.modules)
    """
    python(code)
    modules = set(python(code).split())
    assert not modules & {"numpy", "google", "fsspec", "pycparser", "ctypes", "socket"}
