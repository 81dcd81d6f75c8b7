"""How a filesystem must behave. Where object stores rightly differ from disks, both ways pass."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

from tfhost.conformance.filesystem_sandbox import Mismatch, Sandbox, expect, expect_status
from tfhost.errors import Code, FailedPreconditionError, NotFoundError

Check = Callable[[Sandbox], None]


class Rule(NamedTuple):
    summary: str
    needs: frozenset[str]
    run: Check


RULES: dict[str, Rule] = {}

_DATA = random.Random(0).randbytes(300_000)


def _rule(summary: str, needs: str) -> Callable[[Check], Check]:
    def add(run: Check) -> Check:
        RULES[run.__name__.replace("_", "-")] = Rule(summary, frozenset(needs.split()), run)
        return run

    return add


@_rule("reads at any offset, in any order, give the file's bytes", "open_reader")
def read_anywhere(box: Sandbox) -> None:
    with closing(box.fs.open_reader(box.file("f", _DATA))) as reader:
        for offset, size in [(200_000, 100), (7, 70_000), (299_999, 1), (0, 300_000), (5, 1)]:
            data = _DATA[offset : offset + size]
            expect(f"{size} bytes at {offset}", reader.read(offset, size), data)


@_rule("a read across the end is short, and one beyond it is empty", "open_reader")
def read_short(box: Sandbox) -> None:
    with closing(box.fs.open_reader(box.file("f", b"0123456789"))) as reader:
        expect("a read across the end", reader.read(6, 100), b"6789")
        expect("a read at the end", reader.read(10, 5), b"")
        expect("a read beyond the end", reader.read(1000, 5), b"")


@_rule("a read writes only inside its buffer", "open_reader")
def read_stays_in_buffer(box: Sandbox) -> None:
    buffer = bytearray(b"-" * 12)
    with closing(box.fs.open_reader(box.file("f", b"0123456789"))) as reader:
        expect("the count", reader.read_into(2, memoryview(buffer)[4:8]), 4)
    expect("the buffer and its surroundings", bytes(buffer), b"----2345----")


@_rule("reading a missing file is NOT_FOUND", "open_reader")
def read_missing(box: Sandbox) -> None:
    box.file("missing-not")
    expect_status("reading", lambda: box.read("missing", 0, 1), Code.NOT_FOUND)


@_rule("reading a directory is FAILED_PRECONDITION", "open_reader create_dir")
def read_directory(box: Sandbox) -> None:
    box.file("d/f")
    expect_status("reading", lambda: box.read("d", 0, 1), Code.FAILED_PRECONDITION)


@_rule("threads can share one reader", "open_reader")
def read_threads(box: Sandbox) -> None:
    offsets = random.Random(1).sample(range(len(_DATA) - 5000), 32)
    with closing(box.fs.open_reader(box.file("f", _DATA))) as reader, ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda offset: reader.read(offset, 5000), offsets))
    for offset, data in zip(offsets, results, strict=True):
        expect(f"5000 bytes at {offset}", data, _DATA[offset : offset + 5000])


@_rule("a mapped file has the file's bytes", "map_file")
def map_file(box: Sandbox) -> None:
    expect("the region", bytes(box.fs.map_file(box.file("f", _DATA))), _DATA)
    expect_status("mapping nothing", lambda: box.fs.map_file(box.uri("x")), Code.NOT_FOUND)


@_rule("appends arrive in order, across flush and sync", "open_writer open_reader")
def write_in_order(box: Sandbox) -> None:
    with closing(box.fs.open_writer(box.uri("f"))) as writer:
        writer.append(_DATA[:10])
        writer.flush()
        writer.append(b"")
        writer.append(memoryview(_DATA)[10:200_000])
        writer.sync()
        writer.append(_DATA[200_000:])
    box.expect_content("f", _DATA)


@_rule("tell counts the bytes written", "open_writer")
def write_tell(box: Sandbox) -> None:
    with closing(box.fs.open_writer(box.uri("f"))) as writer:
        writer.append(b"12345")
        expect("the position", writer.tell(), 5)


@_rule("closing without a write leaves an empty file", "open_writer open_reader stat")
def write_empty(box: Sandbox) -> None:
    box.fs.open_writer(box.uri("f")).close()
    stat = box.fs.stat(box.uri("f"))
    expect("its size, and whether it is a directory", (stat.size, stat.is_directory), (0, False))
    expect("its content", box.read("f", 0, 10), b"")


@_rule("writing replaces a file, and the next read sees that", "open_writer open_reader")
def write_replaces(box: Sandbox) -> None:
    for data in (b"the first version", b"short", b"SHORT", b"the longest version of them all"):
        box.file("f", data)
        box.expect_content("f", data)


@_rule("a missing parent is NOT_FOUND, or is implied", "open_writer open_reader")
def write_without_parent(box: Sandbox) -> None:
    with suppress(NotFoundError), closing(box.fs.open_writer(box.uri("d/f"))) as writer:
        writer.append(b"d/f")
        writer.close()
        box.expect_untouched("d/f")


@_rule("threads can write files side by side", "open_writer open_reader")
def write_threads(box: Sandbox) -> None:
    names = [f"f{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(box.file, names))
    box.expect_untouched(*names)


@_rule("appending keeps what was there, or makes the file", "open_appender open_reader")
def append(box: Sandbox) -> None:
    box.file("old", b"one ")
    for name, whole in [("old", b"one two"), ("new", b"two")]:
        with closing(box.fs.open_appender(box.uri(name))) as writer:
            writer.append(b"two")
        box.expect_content(name, whole)


@_rule("names may hold spaces, wildcards and any letter", "open_writer open_reader get_children")
def unusual_names(box: Sandbox) -> None:
    names = ["a b", "a+b", "a[1]", "a1", "na\u00efve-\u65e5\u672c"]
    for name in names:
        box.file(name)
    box.expect_untouched(*names)
    expect("the listing", sorted(box.fs.get_children(box.uri())), sorted(names))


@_rule("stat gives a file's size and time", "stat")
def stat_file(box: Sandbox) -> None:
    uri = box.file("f", b"12345")
    stat = box.fs.stat(uri)
    expect("its size, and whether it is a directory", (stat.size, stat.is_directory), (5, False))
    expect("get_file_size", box.fs.get_file_size(uri), 5)
    expect("is_directory", box.fs.is_directory(uri), False)
    expect("path_exists", box.fs.path_exists(uri), True)
    if stat.mtime_ns and abs(stat.mtime_ns / 1e9 - time.time()) > 24 * 3600:
        raise Mismatch("a time within a day of now, in nanoseconds, or 0", str(stat.mtime_ns))


@_rule("a missing path is NOT_FOUND, even if it starts another's name", "stat")
def stat_missing(box: Sandbox) -> None:
    box.file("missing-not")
    uri = box.uri("missing")
    expect_status("stat", lambda: box.fs.stat(uri), Code.NOT_FOUND)
    expect_status("get_file_size", lambda: box.fs.get_file_size(uri), Code.NOT_FOUND)
    box.expect_absent("missing")


@_rule("a directory exists, is one, and has no file size", "stat get_children")
def stat_directory(box: Sandbox) -> None:
    box.file("d/f")
    for uri in (box.uri("d"), box.uri("d") + "/"):
        expect("stat says directory", box.fs.stat(uri).is_directory, True)
        expect("is_directory", box.fs.is_directory(uri), True)
        expect("path_exists", box.fs.path_exists(uri), True)
    size = box.fs.get_file_size
    expect_status("get_file_size", lambda: size(box.uri("d")), Code.FAILED_PRECONDITION)


@_rule("a listing is the bare names of the direct children", "get_children")
def list_children(box: Sandbox) -> None:
    for name in ("d/a", "d/sub/b", "d/sub/c", "d2/e"):
        box.file(name)
    expect("the listing", sorted(box.bare.get_children(box.uri("d"))), ["a", "sub"])


@_rule("listing a missing directory is NOT_FOUND", "get_children")
def list_missing(box: Sandbox) -> None:
    expect_status("listing", lambda: box.fs.get_children(box.uri("x")), Code.NOT_FOUND)


@_rule("listing a file is FAILED_PRECONDITION", "get_children")
def list_file(box: Sandbox) -> None:
    uri = box.file("f")
    expect_status("listing", lambda: box.fs.get_children(uri), Code.FAILED_PRECONDITION)


@_rule("a pattern matches whole names, a level at a time", "get_matching_paths")
def match_paths(box: Sandbox) -> None:
    for name in ("a1", "a2", "a10", "b1", "d/a1"):
        box.file(name)
    for pattern, names in [("a?", "a1 a2"), ("[b-c]*", "b1"), ("*/a*", "d/a1"), ("x*", "")]:
        found = box.fs.get_matching_paths(f"{box.uri()}/{pattern}")
        # As in TensorFlow, a plugin may answer with paths that lack the scheme.
        relative = sorted(path.split("tfhost-check-")[-1].partition("/")[2] for path in found)
        expect(f"matches of {pattern}", relative, names.split())


@_rule("a directory that was made is one, and is empty", "create_dir stat get_children")
def create_directory(box: Sandbox) -> None:
    uri = box.uri("d")
    box.fs.create_dir(uri)
    expect("is_directory", box.fs.is_directory(uri), True)
    expect("its listing", box.fs.get_children(uri), [])
    expect("its parent's listing", box.fs.get_children(box.uri()), ["d"])


@_rule("making what exists is ALREADY_EXISTS", "create_dir")
def create_existing(box: Sandbox) -> None:
    box.file("d/f")
    expect_status("over a directory", lambda: box.fs.create_dir(box.uri("d")), Code.ALREADY_EXISTS)
    expect_status("over a file", lambda: box.fs.create_dir(box.uri("d/f")), Code.ALREADY_EXISTS)


@_rule("parents are made, and a second time is no error", "recursively_create_dir stat")
def create_parents(box: Sandbox) -> None:
    create = box.fs.recursively_create_dir
    create(box.uri("a/b/c"))
    create(box.uri("a/b/c"))
    for name in ("a", "a/b", "a/b/c"):
        expect(f"{name} is a directory", box.fs.is_directory(box.uri(name)), True)
    expect_status("over a file", lambda: create(box.file("f")), Code.FAILED_PRECONDITION)


@_rule("deleting a file leaves its siblings untouched", "delete_file open_reader")
def delete_file(box: Sandbox) -> None:
    for name in ("f", "f2", "f[2]"):
        box.file(name)
    box.fs.delete_file(box.uri("f"))
    box.fs.delete_file(box.uri("f[2]"))
    box.expect_untouched("f2")
    box.expect_absent("f", "f[2]")


@_rule("deleting a missing file is NOT_FOUND", "delete_file")
def delete_missing(box: Sandbox) -> None:
    expect_status("deleting", lambda: box.fs.delete_file(box.uri("x")), Code.NOT_FOUND)


@_rule("delete_file refuses a directory", "delete_file open_reader")
def delete_file_refuses_directory(box: Sandbox) -> None:
    box.file("d/f")
    expect_status("deleting", lambda: box.fs.delete_file(box.uri("d")), Code.FAILED_PRECONDITION)
    box.expect_untouched("d/f")


@_rule("deleting a directory leaves its siblings untouched", "create_dir delete_dir open_reader")
def delete_directory_siblings(box: Sandbox) -> None:
    box.file("xy")
    box.file("xz/f")
    box.fs.delete_dir(box.directory("x"))
    box.expect_untouched("xy", "xz/f")
    box.expect_absent("x")


@_rule("delete_dir refuses all but an empty directory", "delete_dir open_reader")
def delete_directory_refusals(box: Sandbox) -> None:
    box.file("d/f")
    delete = box.fs.delete_dir
    expect_status("a full directory", lambda: delete(box.uri("d")), Code.FAILED_PRECONDITION)
    expect_status("a file", lambda: delete(box.uri("d/f")), Code.FAILED_PRECONDITION)
    expect_status("a missing directory", lambda: delete(box.uri("x")), Code.NOT_FOUND)
    box.expect_untouched("d/f")


@_rule("deleting a tree leaves its siblings untouched", "delete_recursively open_reader")
def delete_tree(box: Sandbox) -> None:
    for name in ("x/a", "x/sub/b", "xy", "xz/c"):
        box.file(name)
    box.directory("x/empty")
    box.fs.delete_recursively(box.uri("x"))
    box.expect_untouched("xy", "xz/c")
    box.expect_absent("x/sub/b", "x")
    expect_status("a second time", lambda: box.fs.delete_recursively(box.uri("x")), Code.NOT_FOUND)


@_rule("renaming moves a file, over another too", "rename_file open_reader")
def rename_file(box: Sandbox) -> None:
    box.file("c", b"to be replaced")
    box.fs.rename_file(box.file("a", b"moving"), box.uri("b"))
    box.fs.rename_file(box.uri("b"), box.uri("c"))
    box.expect_content("c", b"moving")
    box.expect_absent("a", "b")


@_rule("renaming a file leaves its siblings untouched", "rename_file open_reader")
def rename_siblings(box: Sandbox) -> None:
    box.file("f2")
    box.fs.rename_file(box.file("f"), box.uri("g"))
    box.expect_untouched("f2")


@_rule("an empty file can be renamed", "rename_file stat")
def rename_empty(box: Sandbox) -> None:
    box.fs.rename_file(box.file("f", b""), box.uri("g"))
    box.expect_content("g", b"")


@_rule("renaming a missing file is NOT_FOUND", "rename_file open_reader")
def rename_missing(box: Sandbox) -> None:
    target = box.file("g")
    expect_status("renaming", lambda: box.fs.rename_file(box.uri("x"), target), Code.NOT_FOUND)
    box.expect_untouched("g")


@_rule("a directory is refused, or moves with its children", "rename_file open_reader")
def rename_directory(box: Sandbox) -> None:
    box.file("d/f")
    box.file("d2")
    try:
        box.fs.rename_file(box.uri("d"), box.uri("e"))
    except FailedPreconditionError:
        box.expect_untouched("d/f")
    else:
        box.expect_content("e/f", b"d/f")
    box.expect_untouched("d2")


@_rule("a file renamed or copied onto itself survives", "rename_file copy_file open_reader")
def onto_itself(box: Sandbox) -> None:
    uri = box.file("f")
    allowed = (Code.OK, Code.FAILED_PRECONDITION, Code.INVALID_ARGUMENT)
    expect_status("renaming", lambda: box.fs.rename_file(uri, uri), *allowed)
    box.expect_untouched("f")
    expect_status("copying", lambda: box.fs.copy_file(uri, uri), *allowed)
    box.expect_untouched("f")


@_rule("a copy has the same bytes, and replaces its target", "copy_file open_reader")
def copy_file(box: Sandbox) -> None:
    box.fs.copy_file(box.file("f", _DATA), box.uri("g"))
    box.expect_content("f", _DATA)
    box.expect_content("g", _DATA)
    box.fs.copy_file(box.file("short"), box.uri("g"))
    box.expect_content("g", b"short")


@_rule("copying a missing file is NOT_FOUND", "copy_file open_reader")
def copy_missing(box: Sandbox) -> None:
    target = box.file("g")
    expect_status("copying", lambda: box.fs.copy_file(box.uri("x"), target), Code.NOT_FOUND)
    box.expect_untouched("g")


@_rule("closed files hold no descriptors", "open_reader")
def no_leaked_descriptors(box: Sandbox) -> None:
    rounds = 12

    def use_a_file() -> None:
        box.file("f")
        box.expect_untouched("f")

    use_a_file()
    before = box.open_descriptors()
    for _ in range(rounds):
        use_a_file()
    # A pool of connections may grow a little.
    if (leaked := box.open_descriptors() - before) >= rounds * 3 // 4:
        raise Mismatch("no descriptor left open", f"{leaked} more after {rounds} files")
