"""Libraries load however they were linked."""

import subprocess

import pytest

from support import needs
from support.compile import LINK_FOR_TENSORFLOW, compile_plugin
from support.faulty import options_fs, tiny_fs
from tfhost.abi import installed
from tfhost.abi.binding import private_name
from tfhost.abi.elf import SharedLibrary
from tfhost.errors import InvalidArgumentError, PermissionDeniedError, UnimplementedError
from tfhost.plugins import PluginSet


def open_backend(path, scheme="tiny"):
    return PluginSet().open_filesystem(str(path), scheme)


def path_received(backend, uri):
    with pytest.raises(PermissionDeniedError) as caught:
        backend.delete_file(uri)
    return str(caught.value).rpartition("<")[2].removesuffix(">")


LINKINGS = {
    "plain": [],
    "stubs": LINK_FOR_TENSORFLOW,
    "bind-now": ["-Wl,-z,now", *LINK_FOR_TENSORFLOW],
    "old-hash": ["-Wl,--hash-style=sysv"],
    "no-spare-tags": ["-Wl,--spare-dynamic-tags=1"],
    "stripped": ["-s", "-O2", "-fvisibility=hidden"],
}


@pytest.mark.parametrize("linking", LINKINGS)
def test_ways_of_linking(tmp_path, linking):
    path = tiny_fs(tmp_path / "libtiny.so", flags=LINKINGS[linking])
    assert path_received(open_backend(path), "tiny:///f") == "/f"


@pytest.mark.parametrize("linking", LINKINGS)
def test_the_elf_reader_agrees_with_pyelftools(tmp_path, linking):
    elffile = needs.module("elftools.elf.elffile")
    path = tiny_fs(tmp_path / "libtiny.so", flags=LINKINGS[linking])
    ours, data = SharedLibrary.at(path), path.read_bytes()
    with path.open("rb") as file:
        theirs = elffile.ELFFile(file)
        symbols = list(theirs.get_section_by_name(".dynsym").iter_symbols())[1:]
        needed = [
            tag.needed for tag in theirs.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
        ]
    assert [name.text for name in ours.needed] == needed
    undefined = [symbol.name for symbol in symbols if symbol["st_shndx"] == "SHN_UNDEF"]
    assert [name.text for name in ours.imports] == undefined
    assert all(ours.exports(symbol.name) == (symbol.name not in undefined) for symbol in symbols)
    assert all(data.startswith(name.text.encode(), name.offset) for name in ours.imports)


def test_a_name_that_ends_with_an_import_survives_the_renaming(tmp_path):
    path = tiny_fs(tmp_path / "libtiny.so", "MyTF_SetStatus()", extra="void MyTF_SetStatus() {}")
    offsets = {name.text: name.offset for name in SharedLibrary.at(path).imports}
    assert path.read_bytes().startswith(b"MyTF_SetStatus", offsets["TF_SetStatus"] - 2)
    assert path_received(open_backend(path), "tiny:///f") == "/f"


def test_a_plugins_own_symbols_win_over_the_processes(tmp_path):
    own = "long Py_IsInitialized(void) { return 42; }"
    path = tiny_fs(tmp_path / "libtiny.so", "if (Py_IsInitialized() != 42) abort()", extra=own)
    assert "delete_file" in open_backend(path).capabilities


def test_the_private_runtime_exports_none_of_tensorflows_names():
    def exports(path):
        table = subprocess.check_output([needs.program("nm"), "-Dj", "--defined-only", path])
        return set(table.decode().split())

    private, real = exports(installed.PRIVATE_RUNTIME), exports(installed.REAL_RUNTIME)
    assert not any(map(private_name, private))
    assert "TF_SetStatus" in real
    assert {private_name(name) for name in real - private} <= private


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("tiny://host/a//b/./c/../d/", "/a/b/d"),
        ("tiny://host", "/"),
        ("tiny:////a", "/a"),
        ("tiny:///../a?b#c", "/a?b#c"),
    ],
)
def test_default_translation(tmp_path, uri, path):
    assert path_received(open_backend(tiny_fs(tmp_path / "libtiny.so")), uri) == path


def test_the_plugins_own_translation(tmp_path):
    keep = "char* keep(const TF_Filesystem* fs, const char* uri) { return strdup(uri); }"
    backend = open_backend(
        tiny_fs(tmp_path / "libtiny.so", "fs->translate_name = keep", extra=keep)
    )
    assert path_received(backend, "tiny://host/a//b") == "tiny://host/a//b"
    with pytest.raises(InvalidArgumentError, match="null character"):
        backend.delete_file("tiny://host/a\0b")


@pytest.mark.parametrize("layout", [221, 222])
def test_both_layouts_reach_the_configuration_slots(tmp_path, layout):
    path = options_fs(tmp_path / "liboptions.so", flags=[f"-DTFHOST_FILESYSTEM_LAYOUT={layout}"])
    backend = open_backend(path, "options")
    assert backend.get_options() == {"retries": 3, "ratio": 0.5, "region": "north"}
    for name, value in {"retries": "7", "ratio": 2, "region": "süd"}.items():
        backend.set_option(name, value)
    assert backend.get_options() == {"retries": 7, "ratio": 2.0, "region": "süd"}


@pytest.mark.parametrize(
    ("size", "capabilities"), [(64, set()), (176, {"delete_file"}), (224, {"delete_file"})]
)
def test_slots_beyond_a_short_table_are_null(tmp_path, size, capabilities):
    fault = f"memset((char*)fs + 176, 1, 88); ops->filesystem_ops_size = {size}"
    backend = open_backend(tiny_fs(tmp_path / "libtiny.so", fault))
    assert backend.capabilities == capabilities
    with pytest.raises(UnimplementedError, match=r"libtiny\.so does not implement stat"):
        backend.stat("tiny:///f")


def test_the_headers_are_c99_and_stand_alone(tmp_path):
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    headers = sorted((needs.ROOT / "plugin_abi/include/tfhost").glob("*.h"))
    sources = [f"#include <tfhost/{header.name}>\n" for header in headers]
    assert compile_plugin(tmp_path / "libheaders.so", *sources, flags=flags).exists()


def test_an_import_whose_name_ends_with_dlopen_survives(tmp_path):
    sdk = compile_plugin(tmp_path / "libsdk.so", "void lt_dlopen(void) {}")
    extra = "void lt_dlopen(void); void* dlopen(const char*, int);"
    path = tiny_fs(tmp_path / "libtiny.so", "lt_dlopen(); dlopen(0, 1)", extra=extra, flags=[sdk])
    assert path_received(open_backend(path), "tiny:///f") == "/f"


def test_a_plugin_that_may_open_a_part_of_itself_later_gets_a_worker(tmp_path):
    compile_plugin(tmp_path / "parts/libpart.so", "void TF_NewStatus(); void* use = TF_NewStatus;")
    for name in ("libpart.so", "libunrelated.so"):
        extra = f'void* dlopen(const char*, int); void later(void) {{ dlopen("{name}", 1); }}'
        library = PluginSet().vetted(str(tiny_fs(tmp_path / f"opens_{name[3:]}", extra=extra)))
        assert library.needs_worker == (name == "libpart.so")
