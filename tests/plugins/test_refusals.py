"""A refusal names the file, the field and the fix, and leaves nothing registered."""

import subprocess

import pytest

from support import needs
from support.compile import compile_plugin
from support.faulty import SOURCES, faulty_pass, tiny_fs
from tfhost.errors import PermissionDeniedError, PluginError, TfhostWarning
from tfhost.plugins import PluginSet


@pytest.fixture
def path(tmp_path):
    return tmp_path / "libfaulty.so"


def refusal(path):
    plugins = PluginSet()
    with pytest.raises(PluginError) as caught:
        plugins.load(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert "tiny" not in plugins.schemes()
    assert str(path) not in [library.path for library in plugins.libraries()]
    return str(caught.value)


def test_missing_file(path):
    assert "No such file" in refusal(path)


def test_directory(tmp_path):
    assert "not a shared library" in refusal(tmp_path)


@pytest.mark.parametrize("content", [b"", b"INPUT(libc.so.6)\n"])
def test_not_elf(path, content):
    path.write_bytes(content)
    assert "not a shared library" in refusal(path)


def test_object_file(path):
    subprocess.run(
        [needs.program("gcc"), "-c", "-xc", "-", "-o", path], input=b"int x;", check=True
    )
    assert "not a shared library but a program or object file" in refusal(path)


@pytest.mark.parametrize("size", [20, 100, 9000])
def test_truncated(path, size):
    path.write_bytes(tiny_fs(path).read_bytes()[:size])
    assert f"cut short at {size} bytes" in refusal(path)


@pytest.mark.parametrize(("offset", "value", "name"), [(18, 243, "RISC-V"), (4, 1, "32-bit")])
def test_another_architecture(path, offset, value, name):
    data = bytearray(tiny_fs(path).read_bytes())
    data[offset] = value
    path.write_bytes(data)
    message = refusal(path)
    assert "another architecture" in message
    assert name in message


def test_mangled_entry_point(path):
    compile_plugin(path, "void TF_InitPlugin(void*) {}", cxx=True)
    message = refusal(path)
    assert "no entry point" in message
    assert 'extern "C"' in message


def test_every_missing_import_is_named_and_demangled(path):
    declarations = 'extern "C" void TF_Teleport(); namespace tsl { void Vanish(int); } int other();'
    tiny_fs(path, "TF_Teleport(); tsl::Vanish(other())", extra=declarations, cxx=True)
    assert "lacks: TF_Teleport, other(), tsl::Vanish(int);" in refusal(path)


def test_missing_dependency(path, tmp_path):
    sdk = compile_plugin(tmp_path / "libsdk.so", "void sdk(void) {}")
    tiny_fs(path, "sdk()", extra="void sdk(void);", flags=[f"-L{tmp_path}", "-lsdk"])
    sdk.unlink()
    assert "it needs libsdk.so" in refusal(path)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("info->plugin_memory_allocate = 0", "plugin_memory_allocate is null; set it"),
        ("info->plugin_memory_free = 0", "plugin_memory_free is null; set it"),
        ("info->num_schemes = 0", "num_schemes is 0"),
        ("info->ops = 0", "ops is null"),
        ("ops->scheme = 0", "ops[0].scheme is null"),
        ('ops->scheme = strdup("tiny://")', 'without "://"'),
        ("info->num_schemes = 2", "ops[1].scheme is null"),
        ("info->num_schemes = 2; ops[1] = ops[0]", "ops[1].scheme repeats 'tiny'"),
        ("ops->filesystem_ops = 0", "filesystem_ops is null"),
        ("ops->filesystem_ops_abi = 1", "filesystem_ops_abi is 1, but the host's ABI number is 0"),
        ("ops->filesystem_ops_size = 0", "call TF_SetFilesystemVersionMetadata"),
        ("fs->init = 0", "scheme 'tiny': filesystem_ops.init is null"),
        ("fs->cleanup = 0", "filesystem_ops.cleanup is null"),
        ("fs->new_random_access_file = (void*)init", "random_access_file_ops is null but new_"),
        ("fs->new_appendable_file = (void*)init", "writable_file_ops is null but new_appendable"),
        ("ops->writable_file_ops = calloc(1, 48)", "writable_file_ops.cleanup is null"),
        (
            "ops->writable_file_ops = calloc(1, 48); ops->writable_file_ops_abi = 7",
            "writable_file_ops_abi is 7",
        ),
        (
            "*(void**)(ops->read_only_memory_region_ops = calloc(1, 24)) = (void*)init",
            "read_only_memory_region_ops.data is null",
        ),
    ],
)
def test_filesystem_registration(path, fault, expected):
    assert expected in refusal(tiny_fs(path, fault))


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("params->struct_size = 0", "struct_size is 0"),
        ("params->optimizer->struct_size = 0", "optimizer.struct_size is 0"),
        ("params->optimizer_configs->struct_size = 0", "optimizer_configs.struct_size is 0"),
        ("params->device_type = 0", "device_type is null"),
        ("params->optimizer->optimize_func = 0", "optimize_func is null"),
        ('TF_SetStatus(status, TF_NOT_FOUND, "no licence")', "failed with NOT_FOUND: no licence"),
    ],
)
def test_graph_registration(path, fault, expected):
    assert expected in refusal(faulty_pass(path, fault))


def test_one_bad_entry_point_refuses_the_whole_library(path):
    sources = SOURCES / "tiny_fs.c", SOURCES / "faulty_pass.c"
    compile_plugin(path, *sources)
    assert PluginSet().load(path).provides == {"graph": ["CPU"], "filesystem": ["tiny"]}
    broken = compile_plugin(
        path.with_name("libhalf.so"), sources[0], "void TF_InitGraph(void* p, void* s) {}"
    )
    assert "device_type is null" in refusal(broken)


def test_exception_on_registration(path):
    assert "TF_InitPlugin() threw int" in refusal(tiny_fs(path, "throw 4", cxx=True))


def test_crash_in_a_constructor(path):
    extra = '__attribute__((constructor)) void start(void) { puts("last words"); abort(); }'
    message = refusal(tiny_fs(path, extra=extra))
    assert "crashed with SIGABRT" in message
    assert "on load, in its constructors" in message
    assert "last words" in message


def test_crash_on_registration(path):
    message = refusal(tiny_fs(path, "*(volatile int*)0 = 1"))
    assert "SIGSEGV" in message
    assert "in TF_InitPlugin" in message


def test_hang_on_registration(path, monkeypatch):
    PluginSet().schemes()
    monkeypatch.setenv("TFHOST_LOAD_TIMEOUT", "1.5")
    message = refusal(tiny_fs(path, "for (;;) pause()"))
    assert "hung past the time limit of 1.5 s (TFHOST_LOAD_TIMEOUT)" in message


def test_another_api_number_is_only_a_warning(path):
    plugins = PluginSet()
    with pytest.warns(TfhostWarning, match="filesystem_ops_api is 3"):
        plugins.load(tiny_fs(path, "ops->filesystem_ops_api = 3"))
    with pytest.raises(PermissionDeniedError):
        plugins.schemes()["tiny"].open().delete_file("tiny:///f")
