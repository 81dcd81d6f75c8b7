"""`tfhost plugins` and `--trace`."""

import json
import os
import re

import pytest

import tfhost
from support.cli import run_tfhost
from support.compile import posix_fs, strip_debug
from support.faulty import faulty_kernel, faulty_pass, tiny_fs, trapped_fs
from tfhost.conformance.runner import Checker
from tfhost.errors import InvalidArgumentError


def failures(path, *rules, **options):
    outcomes = Checker(str(path), **options).run(rules)
    return {outcome.rule: outcome for outcome in outcomes if outcome.status == "fail"}


def test_list(tmp_path):
    first, second = (tiny_fs(tmp_path / name) for name in ("liba.so", "libb.so"))
    tiny_fs(tmp_path / "libc.so", "fs->init = 0")
    strip_debug(tmp_path / "libd.so")
    listed = json.loads(run_tfhost("--plugin-dir", tmp_path, "plugins", "list", "--json").stdout)
    assert [entry["state"] for entry in listed[:4]] == ["ready", "ready", "refused", "ready"]
    assert listed[0]["schemes"] == ["tiny"]
    assert listed[1]["shadowed"] == {"tiny": str(first)}
    assert "filesystem_ops.init is null" in listed[2]["reason"]
    assert listed[3]["graph_devices"] == ["CPU"]
    text = run_tfhost("--plugin-dir", tmp_path, "plugins", "list").stdout
    assert f"tiny:// shadows {second}" in text
    assert "filesystem: bare paths, file://" in text


def test_a_running_host_can_rescan(tmp_path):
    host = tfhost.Host(tmp_path)
    with pytest.raises(NotImplementedError):
        host.fs.ls(f"late://{tmp_path}")
    posix_fs(tmp_path / "liblate.so", "late")
    host.rescan()
    assert host.fs.exists(f"late://{tmp_path}/liblate.so")


@pytest.mark.parametrize("isolate", [False, True])
def test_a_loaded_plugin_outlives_its_file(tmp_path, isolate):
    host = tfhost.Host(isolate=isolate)
    host.load_plugin(posix_fs(tmp_path / "libgone.so", "gone"))
    (tmp_path / "libgone.so").unlink()
    assert host.fs.ls(f"gone://{tmp_path}") == []


@pytest.mark.parametrize("isolate", [[], ["--isolate"]])
def test_trace(tmp_path, isolate):
    log = 'TF_Log(TF_INFO, "hello %d", 42)'
    trapped_fs(tmp_path / "libtrap.so", log, flags=["-include", "tfhost/logging.h"])
    (tmp_path / "f").write_text("text")
    arguments = ["--plugin-dir", tmp_path, *isolate, "fs", "cat", f"trap://{tmp_path}/f"]
    assert run_tfhost(*arguments).stderr == ""
    done = run_tfhost("--trace", *arguments, f"trap://{tmp_path}/absent", status=1)
    assert done.stdout == "text"
    assert "plugin info: hello 42" in done.stderr
    read = r"libtrap.so read\(trap://\S+/f, offset=0, n=\d+\)"
    assert re.search(rf"{read} -> OUT_OF_RANGE \[[\d.]+ ms\], returned 4", done.stderr)
    assert re.search(r"absent\) -> NOT_FOUND", done.stderr)


def test_trace_shows_the_raw_answer_to_a_read(tmp_path, capfd):
    host = tfhost.Host(trace=True)
    host.load_plugin(trapped_fs(tmp_path / "libtrap.so"))
    (tmp_path / "f").write_text("text")
    reader = host._environment.plugins.schemes()["trap"].open().open_reader(f"trap://{tmp_path}/f")
    assert [reader.read(offset, 3) for offset in (1, 2, 4)] == [b"ext", b"xt", b""]
    answers = re.findall(r" read\(.* -> (\w+) .*, returned (.+)", capfd.readouterr().err)
    assert answers == [("OK", "3"), ("OUT_OF_RANGE", "2"), ("OUT_OF_RANGE", "-1")]


def test_check_passes_the_examples(tmp_path):
    library = posix_fs(tmp_path / "libdemo.so")
    (tmp_path / "root").mkdir()
    (tmp_path / "root/mine").touch()
    lines = run_tfhost("plugins", "check", library, "--root", f"demo://{tmp_path}/root").stdout
    layout, *results, total = lines.splitlines()
    assert total == f"{len(results)} rules: {len(results)} pass"
    assert layout == "table layout: TensorFlow 2.22 (216 bytes)"
    assert {line.split()[0] for line in results} == {"pass"}
    assert os.listdir(tmp_path / "root") == ["mine"]

    report = run_tfhost("plugins", "check", strip_debug(tmp_path / "libstrip.so"), "--json").stdout
    assert [rule["status"] for rule in json.loads(report)["rules"]] == ["pass"] * 4


def test_check_reports_a_failure_with_expected_and_actual(tmp_path):
    library = trapped_fs(
        tmp_path / "libtrap.so", "ops->filesystem_ops->delete_file = posix.path_exists"
    )
    done = run_tfhost(
        "plugins", "check", library, "--rule", "delete-file", "--in-process", status=1
    )
    assert re.search(
        r"^fail +delete-file: expected .*False; actual True$", done.stdout, re.MULTILINE
    )
    assert "breaks 1 of 1 rules" in done.stderr


def test_check_says_what_is_unsupported_and_which_layout(tmp_path):
    checker = Checker(
        str(tiny_fs(tmp_path / "libtiny.so", flags=["-DTFHOST_FILESYSTEM_LAYOUT=221"]))
    )
    assert checker.layout() == "TensorFlow 2.21 and earlier (264 bytes)"
    statuses = {outcome.rule: outcome.status for outcome in checker.run()}
    assert statuses.pop("exit") == "pass"
    assert set(statuses.values()) == {"unsupported"}


def test_check_tests_the_reads_of_a_read_only_plugin(tmp_path):
    read_only = "ops->filesystem_ops->new_writable_file = nullptr"
    always_zero = "ops->random_access_file_ops->read = [](auto...) -> long { return 0; }"
    library = trapped_fs(tmp_path / "libtrap.so", f"{read_only}; {always_zero}")
    assert list(failures(library, "read-anywhere", "stat-file", "write-tell")) == ["read-anywhere"]
    elsewhere = Checker(str(library), root="trap://bucket/absent").run(
        ["read-short", "read-missing"]
    )
    assert [outcome.status for outcome in elsewhere] == ["unsupported", "pass"]


def test_check_refuses_what_it_cannot_mean(tmp_path):
    library = str(tiny_fs(tmp_path / "libtiny.so"))
    with pytest.raises(InvalidArgumentError, match="serves tiny://"):
        Checker(library, root=str(tmp_path))
    with pytest.raises(InvalidArgumentError, match=r"the rules are: .*read-short"):
        failures(library, "read-shirt")
    with pytest.raises(InvalidArgumentError, match="give --root"):
        Checker(str(tiny_fs(tmp_path / "libs3.so", scheme="s3")))


@pytest.mark.parametrize(
    ("fault", "rule", "actual"),
    [
        ("ops->random_access_file_ops->cleanup = [](auto*) {}", "no-leaked-descriptors", ""),
        ("atexit(abort)", "exit", "SIGABRT"),
        (
            "ops->writable_file_ops->tell = [](auto...) -> long { abort(); }",
            "write-tell",
            "SIGABRT",
        ),
    ],
)
def test_check_finds_faults_of_a_filesystem(tmp_path, fault, rule, actual):
    found = failures(trapped_fs(tmp_path / "libtrap.so", fault), rule, "read-short", "copy-file")
    assert list(found) == [rule]
    assert actual in found[rule].actual


def test_check_stops_at_a_hang(tmp_path, monkeypatch):
    library = faulty_pass(tmp_path / "libpass.so", edit="pause()")
    monkeypatch.setenv("TFHOST_CALL_TIMEOUT", "0.5")
    first, *others = failures(library).values()
    assert "hung past the time limit" in first.actual
    assert {outcome.actual for outcome in others} == {"not run after a hang in graph-valid"}


@pytest.mark.parametrize(
    ("edit", "rule", "actual"),
    [
        ("memset(data, 255, graph->length)", "graph-valid", "GraphDef"),
        ('replace(optimized, "\\x1a\\x05input", "\\x1a\\x05ghost")', "graph-valid", "ghost"),
        ('replace(optimized, "output", "outpux")', "graph-preserves-nodes", "gone|output"),
        ('replace(optimized, "\\x03Sub", "\\x03Add")', "graph-same-results", r"\d"),
    ],
)
def test_check_finds_faults_of_a_pass(tmp_path, edit, rule, actual):
    found = failures(faulty_pass(tmp_path / "libpass.so", edit=edit), rule, in_process=True)
    assert re.search(actual, found[rule].actual)


@pytest.mark.parametrize(
    ("fault", "broken"),
    [
        ("(void)0", []),
        ("if (count) y[count - 1] += 1", ["kernel-same-results"]),
        (
            "static int calls; if (count) y[0] += calls++",
            ["kernel-repeatable", "kernel-same-results"],
        ),
        (
            "TF_SetShape(output, &count, 1); TF_SetOutput(context, 0, output, status)",
            ["kernel-shapes", "kernel-same-results"],
        ),
    ],
)
def test_check_finds_faults_of_a_kernel(tmp_path, fault, broken):
    assert (
        list(failures(faulty_kernel(tmp_path / "libkernel.so", fault), in_process=True)) == broken
    )


def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/mine").touch()
    assert (
        "already exists" in run_tfhost("plugins", "new", "fs", tmp_path / "taken", status=1).stderr
    )
    assert "cannot name" in run_tfhost("plugins", "new", "fs", tmp_path / "a b", status=1).stderr
    stock = run_tfhost("plugins", "new", "kernel", tmp_path / "relu", status=1)
    assert "the op Relu, which TensorFlow has" in stock.stderr
    assert os.listdir(tmp_path) == ["taken"]
