"""Who serves a scheme, and with what options."""

import json
import zipfile

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import tfhost
from support import compile
from support.cli import run_tfhost
from tfhost import errors
from tfhost.fs import uri
from tfhost.fs.backend import SchemeProvider
from tfhost.fs.backends.ram import RamBackend
from tfhost.fs.router import Router
from tfhost.fs.settings import decoded
from tfhost.fs.view.filesystem import HostFileSystem


class Configurable(RamBackend):
    def __init__(self):
        super().__init__()
        self.options = {"threads": 1, "ratio": 0.5, "region": "a", "ports": [1, 2]}

    def get_options(self):
        return dict(self.options)

    def set_option(self, name, value):
        self.options[name] = value


def router(scheme="memory", rank="plugin", **settings):
    backend = Configurable()
    provider = SchemeProvider(scheme, "libmine.so", lambda: backend, rank)
    return Router(lambda: {scheme: provider}, **settings)


def server(router, scheme="memory"):
    return router.mount(f"{scheme}://").server.kind


def test_a_plugin_goes_before_fsspec_and_a_fallback_after():
    assert server(router()) == "plugin"
    assert server(router(rank="fallback")) == "fsspec"
    assert server(router("novel", rank="fallback"), "novel") == "plugin"


def test_a_registered_filesystem_takes_over_a_scheme_in_use():
    routes = router()
    assert server(routes) == "plugin"
    routes.register("memory", MemoryFileSystem())
    assert server(routes) == "fsspec"


def test_the_user_chooses_and_python_overrides_the_environment(monkeypatch):
    assert server(router(choices={"memory": "fsspec"})) == "fsspec"
    assert server(router(rank="fallback", choices={"memory": "plugin"})) == "plugin"
    monkeypatch.setenv("TFHOST_FS", "gs=plugin,memory=fsspec")
    assert server(router()) == "fsspec"
    assert server(router(choices={"memory": "plugin"})) == "plugin"


@pytest.mark.parametrize(
    ("scheme", "choice", "advice"),
    [
        ("az", None, r"pip install 'tfhost\[azure\]'.*pip install --no-deps tensorflow-io"),
        ("gs", "plugin", "no plugin serves the scheme 'gs': .* tensorflow-io-gcs-filesystem"),
        ("dropbox", None, "dropboxdrivefs"),
        ("novel", None, "--plugin-dir.*register_filesystem"),
        ("S3", None, "did you mean s3://"),
    ],
)
def test_an_unserved_scheme_says_what_to_install(scheme, choice, advice, monkeypatch):
    monkeypatch.setattr("tfhost.fs.backends.fsspec.registry.installed", lambda _scheme: None)
    routes = Router(dict, choices={scheme: choice} if choice else {})
    with pytest.raises(errors.UnimplementedError, match=advice):
        routes.stat(f"{scheme}://bucket/key")


def test_plugin_options_are_listed_and_set_as_their_own_types(monkeypatch):
    monkeypatch.setenv("TFHOST_FS_OPTIONS", "memory.threads=2 'memory.region=eu west'")
    fs = HostFileSystem(router(options={"memory": {"threads": "8", "ports": "80,443"}}), None)
    fs.set_options("memory", ratio=1)
    expected = {"threads": 8, "ratio": 1.0, "region": "eu west", "ports": [80, 443]}
    assert fs.get_options("memory") == expected
    with pytest.raises(errors.InvalidArgumentError, match=r"no option 'thread': .* threads"):
        fs.set_options("memory", thread=2)
    with pytest.raises(errors.InvalidArgumentError, match=r"memory\.threads takes int"):
        fs.set_options("memory", threads="many")
    assert fs.get_options("memory") == expected


def test_options_reach_an_fsspec_back_end(tmp_path):
    (tmp_path / "file").write_bytes(b"found")
    fs = tfhost.Host(fs_options={"dir": {"path": str(tmp_path), "target_protocol": "file"}}).fs
    assert fs.cat_file("dir://file") == b"found"
    with pytest.raises(errors.InvalidArgumentError, match=r"cannot set up .*DirFileSystem"):
        tfhost.Host(fs_options={"dir": {"path": "x", "target_protocol": "none"}}).fs.ls("dir://")


def test_option_text_is_decoded_but_credentials_stay_text():
    assert decoded("anon", "true") is decoded("anon", "True") is True
    assert decoded("port", "22") == 22
    assert decoded("client_kwargs", '{"region_name": "x"}') == {"region_name": "x"}
    assert decoded("secret", "12345") == decoded("username", "12345") == "12345"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("TFHOST_FS", "s3=boto"),
        ("TFHOST_FS_OPTIONS", "s3=1"),
        ("TFHOST_FS_OPTIONS", "s3.a='"),
        ("TFHOST_CACHE_MAX_BYTES", "lots"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(errors.InvalidArgumentError, match=variable):
        Router(dict)


def test_registering_refuses_what_cannot_work():
    host = tfhost.Host()
    for scheme, filesystem, cause in [
        ("mine://", MemoryFileSystem(), "not a scheme"),
        ("mine", MemoryFileSystem, "call the class"),
        ("mine", host.fs, "own filesystem"),
    ]:
        with pytest.raises(errors.InvalidArgumentError, match=cause):
            host.register_filesystem(scheme, filesystem)


def test_an_archive_is_a_scheme(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("d/a", b"zipped")
    host = tfhost.Host()
    host.register_filesystem("pack", fsspec.filesystem("zip", fo=f"{tmp_path}/x.zip"))
    assert host.fs.cat("pack://*/a") == {"pack://d/a": b"zipped"}


def test_a_plugin_loaded_later_takes_its_scheme(tmp_path):
    host = tfhost.Host()
    assert not host.fs.exists(f"memory://{tmp_path}")
    host.load_plugin(compile.posix_fs(tmp_path / "libmemory.so", "memory"))
    assert host.fs.exists(f"memory://{tmp_path}")


def test_the_command_shows_the_result_without_secrets():
    flags = ["--fs", "file=fsspec", "--fs", "novel=plugin", "--fs-option", "memory.secret=hunter2"]
    output = run_tfhost(*flags, "fs", "schemes", "--json").stdout
    rows = {row["scheme"]: row for row in json.loads(output)}
    assert rows["file"]["source"].endswith("LocalFileSystem")
    assert rows["novel"]["kind"] == "none"
    assert rows["memory"]["options"] == {"secret": "***"}
    assert "hunter2" not in output


@pytest.mark.parametrize(
    ("path", "parent", "name"),
    [
        ("s3://bucket/a/b/", "s3://bucket/a", "b"),
        ("ram://file", "ram://", "file"),
        ("demo:///a", "demo:///", "a"),
        ("demo:///", "demo:///", ""),
        ("/a", "/", "a"),
        ("a", "", "a"),
        ("./a:b", ".", "a:b"),
    ],
)
def test_uris_split_and_join(path, parent, name):
    assert (uri.dirname(path), uri.basename(path)) == (parent, name)
    assert uri.join(parent, name) == uri.trim(path)
