"""Each defect in docs/object-stores.md: there without its work-around, and gone with it."""

import functools
import json
import os
import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager, nullcontext
from random import Random

import pytest

from support import needs, servers
from support.cli import run_tfhost
from support.public_plugins import isolated_host, run_script
from tfhost import errors
from tfhost.conformance.filesystem import check_rule

# Under load, the Azure SDK in the plugin now and then gives up on a response halfway. tfhost
# retries that, but these tests also call the bare plugin.
pytestmark = pytest.mark.flaky(reruns=2, only_rerun="Read until now")

DATA = Random(0).randbytes(300_000)


@contextmanager
def plugin(store, workarounds, **variables):
    """The plugin's backend, under none of the layers that every filesystem gets."""
    switch = "on" if workarounds else "off"
    with isolated_host(store, TFHOST_WORKAROUNDS=switch, **variables) as host:
        yield host._environment.plugins.schemes()[store.scheme].open()


@pytest.fixture(scope="module")
def pair():
    """`pair(store)` is the plugin without its work-arounds, and with them."""
    with ExitStack() as stack:

        @functools.cache
        def get(store):
            return tuple(stack.enter_context(plugin(store, switch)) for switch in (False, True))

        yield get


@pytest.fixture
def key():
    return os.urandom(4).hex()


def read(backend, uri, offset, size):
    with closing(backend.open_reader(uri)) as reader:
        return reader.read(offset, size)


def write(backend, uri, data):
    with closing(backend.open_writer(uri)) as writer:
        writer.append(data)


# test_behaviour.py shows that every rule passes with the work-arounds.
BROKEN_RULES = {
    "s3": "list-missing rename-siblings rename-missing rename-empty create-directory"
    " delete-missing",
    "gs": "list-missing list-children write-replaces read-anywhere onto-itself",
    "az": "list-missing delete-directory-siblings delete-directory-refusals append stat-missing"
    " stat-file stat-directory create-directory read-missing",
}


@pytest.mark.parametrize(
    ("scheme", "rule"), [(s, rule) for s, rules in BROKEN_RULES.items() for rule in rules.split()]
)
def test_a_rule_that_the_bare_plugin_breaks(request, pair, scheme, rule):
    store = request.getfixturevalue(scheme)
    bare, mended = pair(store)
    # The bare Azure plugin can take ten seconds to make a directory.
    setup = (mended, store.root) if scheme == "az" else None
    assert check_rule(rule, bare, store.root, setup=setup).status == "fail"


@pytest.mark.parametrize(
    ("scheme", "rule", "victim"),
    [
        ("s3", "rename-siblings", "f2 is gone"),
        ("az", "delete-directory-siblings", "xy is gone"),
        ("az", "no-leaked-descriptors", "more after 12 files"),
    ],
)
def test_plugins_check_sees_past_the_workarounds(request, scheme, rule, victim):
    store = request.getfixturevalue(scheme)
    options = ["--root", store.root, "--rule", rule, "--json"]
    done = run_tfhost("plugins", "check", store.library, *options, env=store.environment, status=1)
    assert victim in json.dumps(json.loads(done.stdout))


def test_a_bucket_root_needs_no_slash(pair, bucket):
    bare, mended = pair(bucket)
    with pytest.raises(errors.InvalidArgumentError):
        bare.stat(bucket.root)
    assert mended.stat(bucket.root).is_directory


@pytest.mark.parametrize(("scheme", "odd"), [("s3", "a//b"), ("s3", "a/x/../b"), ("az", "a\\b")])
def test_a_name_is_not_taken_for_another(request, pair, key, scheme, odd):
    store = request.getfixturevalue(scheme)
    bare, mended = pair(store)
    store.put(f"{key}/a/b", b"innocent")
    with pytest.raises(errors.InvalidArgumentError, match="another object's"):
        write(mended, store.uri(f"{key}/{odd}"), b"clobbered")
    assert store.get(f"{key}/a/b") == b"innocent"
    write(bare, store.uri(f"{key}/{odd}"), b"clobbered")
    assert store.get(f"{key}/a/b") == b"clobbered"


def test_s3_read_at_the_end(s3, key, pair):
    s3.put(key, b"12345")
    with (
        plugin(s3, False, S3_DISABLE_MULTI_PART_DOWNLOAD="1") as bare,
        pytest.raises(errors.PluginError, match="SIGSEGV"),
    ):
        read(bare, s3.uri(key), 5, 1)
    assert read(pair(s3)[1], s3.uri(key), 5, 1) == b""


def test_s3_reads_survive_our_own_overwrites(s3, key):
    script = f"""
        from concurrent.futures import ThreadPoolExecutor
        backend, uri = tfhost.Host()._environment.plugins.schemes()["s3"].open(), root + "/{key}"
        def overwrite(times):
            for number in range(times):
                writer = backend.open_writer(uri)
                writer.append(b"x" * (number % 2 * 20))
                writer.close()
        def read(_):
            return backend.open_reader(uri).read(8, 100)
        overwrite(1)
        with ThreadPoolExecutor(4) as pool:
            writing = pool.submit(overwrite, 20)
            assert set(pool.map(read, range(60))) <= {{b"", b"x" * 12}}
            writing.result()
    """
    run_script(s3, script)


def test_s3_hangs_in_a_forked_child(s3, key):
    """test_processes.py shows the child working, which it does in a worker."""
    s3.put(key, b"data")
    script = f"""
        import signal
        from tfhost.plugins.filesystem import gate
        reader = bare().open_reader(root + "/{key}")
        reader.read(0, 1)
        gate._libraries[-1].fork_hazard = None
        if os.fork() == 0:
            signal.alarm(1)
            reader.read(1, 1)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGALRM
    """
    run_script(s3, script)


def test_s3_copy_keeps_a_tiny_last_part(s3, key):
    data = bytes(20 << 20) + b"!"
    s3.put(key, data)
    for workarounds, expected in [(False, data[:-1]), (True, data)]:
        with plugin(s3, workarounds, S3_MULTI_PART_UPLOAD_CHUNK_SIZE=str(10 << 20)) as backend:
            backend.copy_file(s3.uri(key), s3.uri(f"{key}-copy"))
        assert s3.get(f"{key}-copy") == expected


def test_s3_close_after_a_failed_flush_does_not_empty_the_object(s3, pair, key):
    for backend, expected in zip(reversed(pair(s3)), (b"old", b""), strict=True):
        bucket = servers.S3(s3.port, f"late-{len(expected)}")
        writer = backend.open_writer(bucket.uri(key))
        writer.append(b"new")
        with pytest.raises(errors.NotFoundError):
            writer.flush()
        bucket.create_bucket()
        bucket.put(key, b"old")
        with pytest.raises(errors.DataLossError) if expected else nullcontext():
            writer.close()
        assert bucket.get(key) == expected


def test_s3_stat_tells_a_refusal_from_a_missing_file(s3, http):
    """nginx stands in for a server that refuses the credentials: its /secret/ is the bucket."""
    for workarounds, error in [(False, errors.NotFoundError), (True, errors.PermissionDeniedError)]:
        with (
            plugin(s3, workarounds, S3_ENDPOINT=f"{http.endpoint}/secret") as backend,
            pytest.raises(error),
        ):
            backend.stat(s3.uri("f"))


@pytest.fixture
def dead_endpoint():
    """A port of our own on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


def test_s3_stat_tells_a_dead_server_from_a_missing_file(s3, dead_endpoint):
    variables = {"S3_ENDPOINT": dead_endpoint, "AWS_MAX_ATTEMPTS": "1"}
    with (
        plugin(s3, False, AWS_RETRY_MODE="standard", **variables) as bare,
        pytest.raises(errors.NotFoundError),
    ):
        bare.stat(s3.uri("f"))
    with plugin(s3, True, **variables) as mended, pytest.raises(errors.UnavailableError):
        mended.stat(s3.uri("f"))


def test_s3_aborts_at_exit_unless_it_is_cleaned_up(s3):
    script = """
        from tfhost.plugins.filesystem import gate
        gfile.GFile(f"{root}/exit", "w").write("left open")
        gate.FilesystemGate.shut_down = lambda _: True
    """
    assert "pure virtual method" in run_script(s3, script, status=-6).stderr


def test_gs_crashes_without_its_variables(gs):
    script = """
        from tfhost.plugins.filesystem.tensorflow_io import KNOWN
        KNOWN["gs"].required.clear()
        bare()
    """
    run_script(gs, script, status=-11)


def test_gs_reads_backwards_whatever_the_users_settings(gs, key):
    gs.put(key, DATA[:100_000])
    with plugin(gs, True, GCS_READ_CACHE_BLOCK_SIZE_MB="1") as mended:
        reader = mended.open_reader(gs.uri(key))
        assert (reader.read(90_000, 9), reader.read(7, 9)) == (DATA[90_000:90_009], DATA[7:16])


def test_gs_overflows_a_buffer_on_a_long_read_without_tls(gs, key):
    sanitizer = [
        subprocess.check_output([needs.program("gcc"), f"-print-file-name={name}"], text=True)
        for name in ("libasan.so", "libstdc++.so")
    ]
    variables = {
        "LD_PRELOAD": " ".join(map(str.strip, sanitizer)),
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    gs.put(key, DATA)
    script = f"""
        backend = tfhost.Host()._environment.plugins.schemes()["gs"].open()
        reader = backend.open_reader(root + "/{key}")
        for start in range(int(os.environ["READS"])):
            assert len(reader.read(start, 250_000)) == 250_000
    """
    run_script(gs, script, READS="50", **variables)
    variables |= {"TFHOST_WORKAROUNDS": "off", "GCS_READ_CACHE_BLOCK_SIZE_MB": "0"}
    done = run_script(gs, script, status=1, READS="5000", **variables)
    assert "heap-buffer-overflow" in done.stderr


def test_a_copy_that_fails_halfway_leaves_the_old_target(az, key):
    az.put(key, DATA)
    az.put(f"{key}-target", b"old")
    script = f"""
        from tfhost.plugins.filesystem.tensorflow_io import buckets
        def pump(reader, write):
            write(reader.read(0, 10))
            raise KeyboardInterrupt
        buckets.pump = pump
        with pytest.raises(KeyboardInterrupt):
            backend = tfhost.Host()._environment.router.backend(root)
            backend.copy_file(root + "/{key}", root + "/{key}-target")
    """
    run_script(az, script)
    assert az.get(f"{key}-target") == b"old"


def test_az_copy_ends(az, key, pair):
    az.put(key, b"data")
    script = f"""
        import signal
        backend = bare()
        signal.alarm(1)
        backend.copy_file(root + "/{key}", root + "/{key}-bare")
    """
    run_script(az, script, status=-14)
    pair(az)[1].copy_file(az.uri(key), az.uri(f"{key}-copy"))
    assert az.get(f"{key}-copy") == b"data"


def test_az_rename_to_another_container_deletes_only_its_source(az, key, pair):
    bare, mended = pair(az)
    other = f"az://devstoreaccount1/other{key}"
    mended.create_dir(other)
    for backend, survivors in [(mended, ["f", "g"]), (bare, ["g"])]:
        az.put("f", b"moving")
        write(mended, f"{other}/f", b"innocent")
        backend.rename_file(az.uri("f"), f"{other}/g")
        assert sorted(mended.get_children(other)) == survivors


def test_az_writer_tells_its_position(az, key, pair):
    bare, mended = (backend.open_writer(az.uri(key)) for backend in pair(az))
    with pytest.raises(errors.UnimplementedError):
        bare.tell()
    assert mended.tell() == 0
    bare.close()
    mended.close()


def test_az_tells_a_refusal_from_a_missing_file(az):
    for workarounds, error in [(False, errors.NotFoundError), (True, errors.PermissionDeniedError)]:
        with (
            plugin(az, workarounds, TF_AZURE_STORAGE_KEY="d3Jvbmc=") as backend,
            pytest.raises(error),
        ):
            backend.stat(az.uri("f"))


def test_az_survives_an_exception_at_close(az):
    """A dead server throws too, but only after half a minute."""
    script = """
        file = gfile.GFile(root + "/gone", "w")
        file.write("lost")
        os.environ["TF_AZURE_STORAGE_BLOB_ENDPOINT"] = "http://127.0.0.1:99999999999"
        with pytest.raises(errors.PluginError, match="threw"):
            file.close()
    """
    run_script(az, script)


def test_http_stat_fetches_one_byte(http, key, pair):
    def bytes_sent(backend, name):
        http.put(name, DATA)
        assert backend.stat(http.uri(name)).size == len(DATA)
        http.put("sync", b"")
        http.get("sync")  # nginx has one thread, so it has logged the request before by now.
        lines = [line.split() for line in http.access_log.read_text().splitlines()]
        return sum(int(line[3]) for line in lines if line[1] == f"/{name}")

    bare, mended = pair(http)
    assert (bytes_sent(bare, f"{key}-1"), bytes_sent(mended, f"{key}-2")) == (len(DATA), 1)


def test_http_statuses(http, key, pair):
    bare, mended = pair(http)
    http.put(key, b"0123456789")
    for path, offset in [(key, 10), (f"moved/{key}", 0), ("secret/f", 0), ("missing", 0)]:
        with pytest.raises(errors.InternalError):
            read(bare, http.uri(path), offset, 4)
    assert read(mended, http.uri(key), 10, 4) == b""
    assert read(mended, http.uri(f"moved/{key}"), 0, 4) == b"0123"
    with pytest.raises(errors.PermissionDeniedError):
        read(mended, http.uri("secret/f"), 0, 4)
    with pytest.raises(errors.NotFoundError):
        read(mended, http.uri("missing"), 0, 4)


def test_http_server_that_ignores_ranges(http, key, pair):
    http.put(key, b"0123456789")
    results = [read(backend, http.uri(f"no-ranges/{key}"), 6, 20) for backend in pair(http)]
    assert results == [b"0123456789", b"6789"]


def test_http_reads_leak_no_descriptors(http, key):
    http.put(key, DATA)
    script = f"""
        backend = tfhost.Host()._environment.plugins.schemes()["http"].open()
        reader = backend.open_reader(root + "/{key}")
        before = len(os.listdir("/proc/self/fd"))
        for offset in range(20):
            reader.read(offset, 10)
        print(len(os.listdir("/proc/self/fd")) - before)
    """
    assert int(run_script(http, script, TFHOST_WORKAROUNDS="off").stdout) >= 20
    assert int(run_script(http, script).stdout) == 0


def test_http_dead_server(http, pair, dead_endpoint):
    with pytest.raises(errors.UnavailableError):
        pair(http)[1].stat(f"{dead_endpoint}/f")
