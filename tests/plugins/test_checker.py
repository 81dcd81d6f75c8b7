"""`plugins check` on a store, a pass and kernels, sound and with one planted bug at a time."""

import json
import re

import numpy as np
import pytest

import tfhost
from support.cli import run_tfhost
from support.compile import LINK_FOR_TENSORFLOW, compile_plugin
from support.faulty import SOURCES
from tfhost.conformance.runner import Checker
from tfhost.conformance.subject import UserModel
from tfhost.graph import Graph, make_constant, make_node

# By the rule that must find them. Others may too.
BUGS = {
    "store": {
        "read-short": "throws-past-the-end",
        "read-stays-in-buffer": "terminates-buffer",
        "read-status": "short-read-ok end-is-short never-ends",
        "write-in-order": "text-values",
        "write-replaces": "stale-sizes",
        "stat-file": "time-in-seconds",
        "list-children": "malloc-one-short",
        "delete-tree": "deletes-by-prefix",
        "failure-counts": "failure-counts-zero",
        "arguments-are-lent": "keeps-path",
        "write-truncates": "empty-write-skipped",
        "append-tell": "tell-from-zero",
        "write-visible": "flush-does-nothing",
        "write-abandoned": "cleanup-needs-close",
        "map-lifetime": "maps-empty region-borrows recycles-values",
        "wrong-kind": "overwrites-directory failed-rename-loses-file",
        "bad-parent": "file-as-parent",
        "delete-tree-counts": "counts-nothing-left",
        "stat-fields": "stat-leaves-flag",
        "paths-exist": "null-statuses",
        "options": "option-ignored unknown-option-ok keeps-option-text",
        "names-like-patterns": "glob-scan",
        "names-like-sql": "like-wildcards quote-breaks-sql",
        "names-like-urls": "drops-query",
        "names-are-kept": "ascii-range hides-dot-files",
        "deep-paths": "short-key-buffer",
        "list-neighbours": "adjacent-duplicates",
        "list-large": "first-page-only",
        "match-literals": "star-crosses-slash",
        "large-offsets": "offset-32-bits",
        "large-files": "read-capped",
        "read-races": "shared-scratch",
        "failures-release": "error-keeps-lock",
        "no-leaked-memory": "writer-leaks",
    },
    "pass": {
        "graph-valid": "misspelled-attribute controls-first drops-functions drops-versions"
        " empty-when-unchanged never-freed writes-to-input assumes-constant walks-forever",
        "graph-preserves-nodes": "ignores-preserved drops-controls keeps-only-fetches",
        "graph-same-results": "ignores-consumers any-type any-shape one-element misspelled-op"
        " fixed-side drops-port remembers-scale trusts-fed-constant trusts-default one-encoding"
        " overflows last-shard-lost merges-random",
    },
    "kernels": {
        "kernel-repeatable": "scales-in-place trusts-shapes empty-has-no-output writes-one-more"
        " fixed-text-buffer divides-by-zero refusal-never-done reads-one-more",
        "kernel-shapes": "flattens",
        "kernel-same-results": "double-as-float integer-as-double ascends",
        "kernel-types": "no-type-constraint",
        "kernel-threads": "shared-scratch",
        "kernel-no-leaks": "output-leaks",
        "kernel-memory": "skips-tail adds-to-garbage static-attribute remembers-size"
        " global-attribute float-code-for-double",
    },
}
HANGS = {"error-keeps-lock", "walks-forever", "refusal-never-done"}
DOUBTS = {"vectors-only": "is refused, although the stock op", "drops-nan": "gives 0.0 for"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")

    def build(kind):
        path = folder / kind / f"lib{kind}.so"
        if not path.exists():
            compile_plugin(path, SOURCES / f"planted_{kind}.cc", flags=LINK_FOR_TENSORFLOW)
        return str(path)

    return build


def check(library, *rules, **options):
    root = "kv://bucket" if "store" in library else None
    outcomes = Checker(library, **{"root": root} | options).run(rules)
    return {outcome.rule: outcome for outcome in outcomes}


def not_passed(outcomes):
    return {rule: each.status for rule, each in outcomes.items() if each.status != "pass"}


@pytest.mark.parametrize(
    ("kind", "unsupported"),
    [("store", ["write-full"]), ("pass", ["kernel-same-results"]), ("kernels", [])],
)
def test_a_sound_plugin_passes(built, kind, unsupported):
    outcomes = check(built(kind))
    assert not_passed(outcomes) == dict.fromkeys(unsupported, "unsupported"), outcomes
    assert [each for each in outcomes.values() if each.status == "pass" and each.actual] == []


@pytest.mark.parametrize(
    ("kind", "rule", "bug"),
    [(k, rule, bug) for k in BUGS for rule, bugs in BUGS[k].items() for bug in bugs.split()],
)
def test_a_planted_bug_is_found(built, monkeypatch, kind, rule, bug):
    library = built(kind)
    monkeypatch.setenv("PLANTED", bug)
    if bug in HANGS:
        monkeypatch.setenv("TFHOST_CALL_TIMEOUT", "2")
    outcome = check(library, rule)[rule]
    print(outcome)
    assert outcome.status == "fail"
    assert ("hung past the time limit" in outcome.actual) == (bug in HANGS)


def test_a_sound_pass_may_merge_and_remove_nodes(built, monkeypatch):
    monkeypatch.setenv("PLANTED", "tidies")
    outcomes = check(built("pass"), "graph-valid", "graph-preserves-nodes", "graph-same-results")
    assert {(each.status, each.actual) for each in outcomes.values()} == {("pass", "")}


@pytest.mark.parametrize("bug", DOUBTS)
def test_what_tensorflow_would_allow_is_only_noted(built, monkeypatch, bug):
    monkeypatch.setenv("PLANTED", bug)
    (outcome,) = check(built("kernels"), "kernel-same-results").values()
    assert outcome.status == "pass"
    assert DOUBTS[bug] in outcome.actual


def test_every_planted_bug_is_tried():
    for kind, rules in BUGS.items():
        planted = re.findall(r'Bug\("(.+?)"\)', (SOURCES / f"planted_{kind}.cc").read_text())
        modes = {"needs-token", "read-only", "read-only-wrong-size", "tidies", *DOUBTS}
        assert set(planted) - modes == set(" ".join(rules.values()).split())


def test_the_store_gets_the_hosts_options(built, monkeypatch):
    monkeypatch.setenv("PLANTED", "needs-token")
    folder, name = built("store").rsplit("/", 1)
    command = ["plugins", "check", name, "--root", "kv://bucket", "--rule", "append"]
    assert "UNAUTHENTICATED" in run_tfhost("--plugin-dir", folder, *command, status=1).stdout
    run_tfhost("--plugin-dir", folder, "--fs-option", "kv.token=secret", *command)
    misspelled = run_tfhost("--plugin-dir", folder, "--fs-option", "kv.tokn=1", *command, status=1)
    assert "no option 'tokn': its options are page_size, token" in misspelled.stderr
    monkeypatch.setenv("TFHOST_FS_OPTIONS", "kv.token=secret")
    assert not_passed(check(built("store"), "options", "deep-paths")) == {}


@pytest.mark.parametrize("root", ["kv://shelf", "kv://shelf/books/long"])
def test_a_read_only_store_is_checked_on_its_own_files(built, monkeypatch, root):
    monkeypatch.setenv("PLANTED", "read-only")
    others = not_passed(check(built("store"), root=root))
    assert set(others.values()) == {"unsupported"}
    assert not {"read-anywhere", "read-status", "stat-file", "map-file", "exit"} & others.keys()
    assert ("list-children" in others) == root.endswith("long")
    monkeypatch.setenv("PLANTED", "read-only-wrong-size")
    assert not_passed(check(built("store"), "stat-file", root=root)) == {"stat-file": "fail"}


def test_a_pass_and_its_kernel_are_checked_on_the_authors_model(built, monkeypatch, tmp_path):
    nodes = [
        make_node("Placeholder", "x", dtype="float32", shape=(None, 11)),
        make_constant("scales", np.arange(11, dtype=np.float32)),
        make_node("Mul", "scaled", ["x", "scales"], T="float32"),
        make_node("Tanh", "y", ["scaled"], T="float32"),
    ]
    tfhost.Host().save_graph(Graph.of(nodes), model := str(tmp_path / "model.pb"))
    outcome = check(built("pass"), "graph-preserves-nodes", model=UserModel(model))
    assert outcome["graph-preserves-nodes"].actual == f"but the pass does not change {model}"

    monkeypatch.setenv("PLANTED", "any-shape")
    (tmp_path / "in.json").write_text(json.dumps({"x": [[0.5] * 11]}))
    command = ["plugins", "check", built("pass"), "--rule", "graph-same-results"]
    done = run_tfhost(*command, "--model", model, "--inputs", tmp_path / "in.json", status=1)
    assert re.search(rf"expected y\[0, 1\] = 0.4621\d+ in {model}; actual 0.0", done.stdout)
    assert "--inputs needs --model" in run_tfhost(*command, "--inputs", "x", status=2).stderr


def test_a_kernel_is_checked_on_the_inputs_that_the_model_gives_it(built, tmp_path):
    (model := tmp_path / "model.pbtxt").write_text("""
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "shape" value { shape { dim { size: 13 } } } } }
        node { name: "y" op: "WeightedSum" input: ["x", "x"] attr { key: "N" value { i: 2 } }
               attr { key: "T" value { type: DT_FLOAT } } attr { key: "weight" value { f: 7 } } }
    """)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLANTED", "scales-in-place")
        found = check(built("kernels"), "kernel-repeatable", model=UserModel(str(model)))
    assert re.search(r"weight=7.* on \[13\], \[13\] from the model", found.popitem()[1].expected)
