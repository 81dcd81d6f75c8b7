"""Appends, flushes, refusals, stalls and secrets, on every back end."""

import contextlib
import gzip
import io
import json
import os
import re
import threading
import traceback
import zipfile

import pytest
from click.testing import CliRunner

from support import backends, servers
from support.backends import BUCKETS, CLIENTS, WEB, WRITABLE, on
from support.cli import run_tfhost
from support.needs import ROOT
from tfhost import cli, errors, gfile

SECRETS = "me:hunter2@{}/f?X-Amz-Signature=hunter3&sig=hunter4"


@pytest.fixture
def gfile_on(place, monkeypatch):
    monkeypatch.setattr(gfile, "_router", lambda: place.router)


@contextlib.contextmanager
def scripted(name, answer, **options):
    """tfhost's filesystem on a server that `answer` plays, and the URI of an object there."""
    with (
        servers.scripted(backends.STORE_OF[name], answer) as store,
        backends.host_on(name, store, max_retries=0, **options) as host,
    ):
        yield host.fs, f"{store.root if name.endswith('plugin') else store.fsspec_root}/f"


@on(*WRITABLE)
def test_repeated_appends_whoever_made_the_file(place):
    place.put("theirs", b"0")
    for name in ("theirs", "ours") * 2:
        with place.fs.open(place.uri(name), "ab") as file:
            file.write(b"+")
    assert (place.get("theirs"), place.get("ours")) == (b"0++", b"++")
    place.fs.mv(place.uri("ours"), place.uri("theirs"))
    assert place.get("theirs") == b"++"
    place.fs.pipe_file(place.uri("theirs"), b"new")
    assert place.get("theirs") == b"new"


@on(*WRITABLE)
@pytest.mark.usefixtures("gfile_on")
@pytest.mark.parametrize("mode", ["w", "a", "w+"])
def test_a_flushed_gfile_is_visible(place, mode):
    place.fs.makedirs(place.root)
    with gfile.GFile(place.uri("log"), mode) as log:
        for count in (1, 2):
            log.write("line\n")
            log.flush()
            assert place.get("log") == b"line\n" * count


@on(*WRITABLE)
@pytest.mark.usefixtures("gfile_on")
@pytest.mark.parametrize("mode", ["wb", "w+b"])
def test_an_archive_written_to_a_gfile_opens(place, mode):
    with gfile.GFile(place.put("z", b"old"), mode) as file, zipfile.ZipFile(file, "w") as archive:
        assert file.seekable() == ("+" in mode)
        archive.writestr("a", b"first")
        archive.writestr("b", b"second")
    with zipfile.ZipFile(io.BytesIO(place.get("z"))) as archive:
        assert (archive.read("a"), archive.read("b")) == (b"first", b"second")


@pytest.mark.parametrize("name", [*BUCKETS, *WEB])
@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_a_permission_error(name, status):
    body = json.dumps({"error": {"code": status, "message": "no"}}).encode()
    with scripted(name, lambda request: request.reply(status, body)) as (fs, uri):
        for use in (fs.cat_file, fs.exists, *([] if name in WEB else [fs.ls, fs.touch])):
            with pytest.raises(PermissionError, match=uri):
                use(uri)


@pytest.mark.parametrize("name", [*CLIENTS, "s3-plugin"])
def test_credentials_that_can_only_write_can_write(name, tmp_path):
    stored = []

    def answer(request):
        if request.command not in ("PUT", "POST"):
            return request.reply(403)
        stored.append(request.body)
        return request.reply(201 if name == "adlfs" else 200, headers={"ETag": '"1"'})

    (tmp_path / "f").write_bytes(b"by put")
    with scripted(name, answer) as (fs, uri):
        with fs.open(uri, "wb") as file:
            file.write(b"by open")
        fs.pipe_file(uri, b"by pipe")
        fs.put(str(tmp_path / "f"), uri)
    ways = re.findall(rb"by (\w+)", b" ".join(stored))
    assert ways == [b"open", b"pipe", b"put"]


@pytest.mark.parametrize("name", [*BUCKETS, *WEB])
def test_a_stalled_server_is_named_with_the_limit(name):
    over = threading.Event()
    with scripted(name, lambda _: over.wait(60), stall_timeout=0.3) as (fs, uri):
        with pytest.raises(TimeoutError, match=rf"{uri}: no answer .* 0\.3 s.*stall_timeout"):
            fs.cat_file(uri)
        over.set()


@pytest.mark.parametrize("outcome", ["success", "failed"])
def test_azure_deletes_a_source_only_once_the_server_has_copied_it(outcome):
    polls, deleted = ["pending", "pending", outcome], []
    blob = {"ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT", "Content-Length": 3}
    started = []

    def answer(request):
        if request.command == "PUT":
            started.append(request.headers["x-ms-source-if-match"])
            return request.reply(202, headers={"x-ms-copy-id": "7", "x-ms-copy-status": "pending"})
        if request.command == "DELETE":
            deleted.append(list(polls))
            return request.reply(202)
        if request.path.endswith("/f"):
            return request.reply(200, headers=blob)
        if not started:
            return request.reply(404)
        state = {"x-ms-copy-id": "7", "x-ms-copy-status": polls.pop(0)}
        return request.reply(200, headers=blob | state)

    with (
        scripted("adlfs", answer) as (fs, uri),
        pytest.raises(errors.AbortedError) if outcome == "failed" else contextlib.nullcontext(),
    ):
        fs._router.backend(uri).rename_file(uri, f"{uri}2")
    assert (started, deleted) == (['"1"'], [[]] if outcome == "success" else [])


@pytest.mark.parametrize("name", WEB)
@pytest.mark.parametrize("always", [False, True], ids=["offered", "stored"])
def test_a_web_server_that_compresses_ranges(name, always):
    data = bytes(range(256)) * 4000
    packed = gzip.compress(data)

    def answer(request):
        packs = always or "gzip" in request.headers.get("Accept-Encoding", "")
        body, headers = (packed, {"Content-Encoding": "gzip"}) if packs else (data, {})
        if not (span := re.match(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
            return request.reply(200, body, headers)
        first, last = int(span[1]), min(int(span[2]), len(body) - 1)
        headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
        return request.reply(206, body[first : last + 1], headers)

    # As with curl, the plugin gives a file that is only there compressed as it is.
    expected = packed if always and name == "http-plugin" else data
    with scripted(name, answer) as (fs, uri):
        assert (fs.cat_file(uri, 300, 400), fs.cat_file(uri)) == (expected[300:400], expected)


@on("s3fs", "adlfs")
def test_an_object_that_is_stored_compressed_is_read_as_stored(place):
    packed = gzip.compress(bytes(range(256)) * 100)
    client, uri = place.router.mount(place.root).client, place.uri("f.gz")
    if place.name == "s3fs":
        client.call("put_object", uri, Body=packed, ContentEncoding="gzip")
    else:
        from azure.storage.blob import ContentSettings

        settings = ContentSettings(content_encoding="gzip")
        client.call(uri, "upload_blob", packed, content_settings=settings)
    assert client.read(uri, client.head(uri), 5, 20) == packed[5:25]
    assert place.fs.cat_file(uri) == packed


@pytest.mark.parametrize("name", WEB)
@pytest.mark.parametrize("status", [403, 500, None])
def test_no_secret_is_in_an_error_or_its_causes(name, status):
    def answer(request):
        request.reply(status) if status else request.wfile.write(b"not HTTP\r\n\r\n")

    with scripted(name, answer) as (fs, uri):
        uri = "http://" + SECRETS.format(uri.split("/")[2])
        for use in (fs.cat_file, fs.ls, fs.touch):
            with pytest.raises(OSError, match=r"127\.0\.0\.1:\d+/f") as caught:
                use(uri)
            assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_no_secret_is_in_a_trace_or_a_plugins_log(http):
    http.put("f", b"data")
    uri = "http://" + SECRETS.format(f"127.0.0.1:{http.port}")
    done = run_tfhost("--trace", "fs", "cat", uri, env=http.plugin_environment)
    assert (done.stdout, "read(http://***@" in done.stderr) == ("data", True)
    assert "hunter" not in done.stderr


@pytest.mark.parametrize("command", ["stat", "du", "du --json", "ls -l", "cp"])
def test_no_secret_is_in_a_commands_output_or_a_copys_name(http, tmp_path, command):
    http.put("f", b"data")
    uri = "http://" + SECRETS.format(f"127.0.0.1:{http.port}")
    arguments = ["fs", *command.split(), uri, *[str(tmp_path)] * (command == "cp")]
    shown = CliRunner().invoke(cli.tfhost, arguments, catch_exceptions=False).output
    shown += " ".join(f"{http.port}/{name}" for name in os.listdir(tmp_path))
    assert f"{http.port}/f" in shown
    assert "hunter" not in shown


def test_no_secret_is_in_a_report_or_in_what_a_batch_writes(http, tmp_path):
    def signed(name):
        return f"http://me:hunter2@127.0.0.1:{http.port}/{name}?sig=a/hunter3"

    http.put("digits.pb", (ROOT / "examples/digits/model.pb").read_bytes())
    http.put("good.json", json.dumps({"pixels": [[[0] * 8] * 8]}).encode())
    http.put("bad.json", b"{")
    model, shown = signed("digits.pb"), ""
    for arguments in [
        ["optimize", model, "--no-verify", "-o", tmp_path / "o.pb", "--report", tmp_path / "a"],
        ["diff", model, tmp_path / "o.pb", "--report", tmp_path / "b"],
        *(
            ["batch", model, "--inputs", signed(f"{n}.json"), "-o", tmp_path]
            for n in ("good", "bad")
        ),
    ]:
        shown += CliRunner().invoke(cli.tfhost, [*map(str, arguments)]).output
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "good.json.npz", "o.pb"]
    shown += (tmp_path / "a").read_text() + (tmp_path / "b").read_text()
    assert "bad.json?sig=***" in shown
    assert "hunter" not in shown


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://token@host/f: 403", "https://***@host/f: 403"),
        ("s3a://KEY:se/c+r?t#@bucket/f", "s3a://KEY:***@bucket/f"),
        *[(same, same) for same in ("http://h:80/a@b", "http://[::1]:80/a@b", "hf://d/x@main")],
        ("sftp://me:p@ss@host/a@b", "sftp://me:***@host/a@b"),
        ("url='http://h/f?a=1&sig=x/y%3D'", "url='http://h/f?a=***&sig=***'"),
        ("http://h/a?x=1 -> http://h/b?x=2: no", "http://h/a?x=*** -> http://h/b?x=***: no"),
        ("az://c/f?sv=1&sig=x", "az://c/f?sv=1&sig=***"),
        *[(same, same) for same in ("abfs://c@a.dfs.core.windows.net/f", "s3://b/a?versionId=1")],
    ],
)
def test_what_is_hidden(text, shown):
    assert errors.redacted(text) == errors.redacted(shown) == shown
