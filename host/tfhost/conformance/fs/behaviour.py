"""How any filesystem must behave. Where object stores rightly differ from disks, both ways pass."""

from __future__ import annotations

import random
import time
from contextlib import closing, suppress
from functools import partial

from tfhost.conformance.fs.rule import DATA, Rules
from tfhost.conformance.fs.sandbox import Sandbox
from tfhost.conformance.fs.survey import LARGE
from tfhost.conformance.outcome import Mismatch, expect, expect_status
from tfhost.conformance.process import in_threads
from tfhost.errors import Code, FailedPreconditionError, NotFoundError
from tfhost.fs import uri as uris

RULES = Rules()

_DAY = 24 * 3600


@RULES.add("reads at any offset, in any order, give the file's bytes", "open_reader")
def read_anywhere(box: Sandbox) -> None:
    for uri, _, data in box.files_to_read(DATA):
        end = len(data)
        with closing(box.fs.open_reader(uri)) as reader:
            for offset, size in [(end * 2 // 3, 100), (7, 70_000), (end - 1, 1), (0, end), (5, 1)]:
                if 0 <= offset < end:
                    wanted = data[offset : offset + size]
                    what = f"{len(wanted)} bytes at {offset} of {uris.basename(uri)}"
                    expect(what, reader.read(offset, len(wanted)), wanted)


@RULES.add("a read across the end is short, and one beyond it is empty", "open_reader")
def read_short(box: Sandbox) -> None:
    for uri, size, data in box.files_to_read(b"0123456789"):
        start, name = max(size - 4, 0), uris.basename(uri)
        with closing(box.fs.open_reader(uri)) as reader:
            tail = data[start:] if len(data) == size else reader.read(start, 4)
            expect(f"a read across the end of {name}", reader.read(start, 100), tail)
            expect(f"the count of the last bytes of {name}", len(tail), size - start)
            expect(f"a read at the end of {name}", reader.read(size, 5), b"")
            expect(f"a read beyond the end of {name}", reader.read(size + 990, 5), b"")


@RULES.add("a read writes only inside its buffer", "open_reader")
def read_stays_in_buffer(box: Sandbox) -> None:
    for uri, size, data in box.files_to_read(b"0123456789"):
        if size >= 6:
            buffer = bytearray(b"-" * 12)
            with closing(box.fs.open_reader(uri)) as reader:
                expect("the count", reader.read_into(2, memoryview(buffer)[4:8]), 4)
            expect("the buffer and its surroundings", bytes(buffer), b"----" + data[2:6] + b"----")


@RULES.add("reading a missing file is NOT_FOUND", "open_reader")
def read_missing(box: Sandbox) -> None:
    for uri in box.missing():
        expect_status("reading", partial(box.read_uri, uri, 0, 1), Code.NOT_FOUND)


@RULES.add("reading a directory is FAILED_PRECONDITION", "open_reader get_children")
def read_directory(box: Sandbox) -> None:
    for uri, _ in box.directories_to_read("f"):
        expect_status("reading", partial(box.read_uri, uri, 0, 1), Code.FAILED_PRECONDITION)


@RULES.add("threads can share one reader", "open_reader")
def read_threads(box: Sandbox) -> None:
    uri, _, data = max(box.files_to_read(DATA), key=lambda file: file.size)

    def read(thread: int) -> None:
        for offset in random.Random(thread).choices(range(len(data) or 1), k=4):
            wanted = data[offset : offset + 5000]
            expect(f"{len(wanted)} bytes at {offset}", reader.read(offset, len(wanted)), wanted)

    with closing(box.fs.open_reader(uri)) as reader:
        in_threads(8, read)


@RULES.add("a mapped file has the file's bytes", "map_file")
def map_file(box: Sandbox) -> None:
    for uri, size, data in box.files_to_read(DATA):
        if size and size == len(data):
            expect("the region", bytes(box.fs.map_file(uri)), data)
    expect_status("mapping nothing", lambda: box.fs.map_file(box.uri("x")), Code.NOT_FOUND)


@RULES.add("appends arrive in order, across flush and sync", "open_writer open_reader")
def write_in_order(box: Sandbox) -> None:
    with closing(box.fs.open_writer(box.uri("f"))) as writer:
        writer.append(DATA[:10])
        writer.flush()
        writer.append(b"")
        writer.append(memoryview(DATA)[10:200_000])
        writer.sync()
        writer.append(DATA[200_000:])
    box.expect_content("f", DATA)


@RULES.add("tell counts the bytes written", "open_writer")
def write_tell(box: Sandbox) -> None:
    with closing(box.fs.open_writer(box.uri("f"))) as writer:
        writer.append(b"12345")
        expect("the position", writer.tell(), 5)


@RULES.add("closing without a write leaves an empty file", "open_writer open_reader stat")
def write_empty(box: Sandbox) -> None:
    box.fs.open_writer(box.uri("f")).close()
    stat = box.fs.stat(box.uri("f"))
    expect("its size, and whether it is a directory", (stat.size, stat.is_directory), (0, False))
    expect("its content", box.read("f", 0, 10), b"")


@RULES.add("writing replaces a file, and the next read sees that", "open_writer open_reader")
def write_replaces(box: Sandbox) -> None:
    for data in (b"the first version", b"short", b"SHORT", b"the longest version of them all"):
        box.file("f", data)
        box.expect_content("f", data)


@RULES.add("a missing parent is NOT_FOUND, or is implied", "open_writer open_reader")
def write_without_parent(box: Sandbox) -> None:
    with suppress(NotFoundError), closing(box.fs.open_writer(box.uri("d/f"))) as writer:
        writer.append(b"d/f")
        writer.close()
        box.expect_untouched("d/f")


@RULES.add("threads can write files side by side", "open_writer open_reader")
def write_threads(box: Sandbox) -> None:
    names = [f"f{number}" for number in range(8)]
    in_threads(8, lambda thread: box.file(names[thread]))
    box.expect_untouched(*names)


@RULES.add("appending keeps what was there, or makes the file", "open_appender open_reader")
def append(box: Sandbox) -> None:
    box.file("old", b"one ")
    for name, whole in [("old", b"one two"), ("new", b"two")]:
        with closing(box.fs.open_appender(box.uri(name))) as writer:
            writer.append(b"two")
        box.expect_content(name, whole)


@RULES.add(
    "names may hold spaces, wildcards and any letter", "open_writer open_reader get_children"
)
def unusual_names(box: Sandbox) -> None:
    names = ["a b", "a+b", "a[1]", "a1", "na\u00efve-\u65e5\u672c"]
    for name in names:
        box.file(name)
    box.expect_untouched(*names)
    expect("the listing", sorted(box.fs.get_children(box.uri())), sorted(names))


@RULES.add("stat gives a file's size and time", "stat")
def stat_file(box: Sandbox) -> None:
    for uri, size, data in box.files_to_read(b"12345"):
        stat = box.fs.stat(uri)
        what = f"the size of {uris.basename(uri)}, and whether it is a directory"
        is_whole = len(data) < LARGE
        expect(what, (stat.size, stat.is_directory), (len(data) if is_whole else size, False))
        expect("get_file_size", box.fs.get_file_size(uri), size)
        expect("is_directory", box.fs.is_directory(uri), False)
        expect("path_exists", box.fs.path_exists(uri), True)
        # A time in a coarser unit falls in January 1970.
        is_new = all(uri != file.uri for file in box.existing.files)
        earliest = time.time() - _DAY if is_new else 30 * _DAY
        if stat.mtime_ns and not earliest < stat.mtime_ns / 1e9 < time.time() + _DAY:
            raise Mismatch("the time of its last change, in nanoseconds, or 0", str(stat.mtime_ns))


@RULES.add("a missing path is NOT_FOUND, even if it starts another's name", "stat")
def stat_missing(box: Sandbox) -> None:
    for uri in box.missing():
        expect_status("stat", partial(box.fs.stat, uri), Code.NOT_FOUND)
        expect_status("get_file_size", partial(box.fs.get_file_size, uri), Code.NOT_FOUND)
        expect(f"{uris.basename(uri)} exists", box.fs.path_exists(uri), False)


@RULES.add("a directory exists, is one, and has no file size", "stat get_children")
def stat_directory(box: Sandbox) -> None:
    for directory, _ in box.directories_to_read("f"):
        for uri in (directory, directory.removesuffix("/") + "/"):
            expect("stat says directory", box.fs.stat(uri).is_directory, True)
            expect("is_directory", box.fs.is_directory(uri), True)
            expect("path_exists", box.fs.path_exists(uri), True)
        size = partial(box.fs.get_file_size, directory)
        expect_status("get_file_size", size, Code.FAILED_PRECONDITION)


@RULES.add("a listing is the bare names of the direct children", "get_children")
def list_children(box: Sandbox) -> None:
    if box.can_make_files:
        box.file("d2/e")
    for uri, children in box.directories_to_read("a", "sub/b", "sub/c"):
        expect("the listing", sorted(box.bare.get_children(uri)), sorted(set(children)))
    for failure in box.existing.failures:
        raise Mismatch("each name that is listed to exist, and each file to be readable", failure)


@RULES.add("listing a missing directory is NOT_FOUND", "get_children")
def list_missing(box: Sandbox) -> None:
    expect_status("listing", lambda: box.fs.get_children(box.uri("x")), Code.NOT_FOUND)


@RULES.add("listing a file is FAILED_PRECONDITION", "get_children")
def list_file(box: Sandbox) -> None:
    for file in box.files_to_read(b"f"):
        expect_status("listing", partial(box.fs.get_children, file.uri), Code.FAILED_PRECONDITION)


@RULES.add("a pattern matches whole names, a level at a time", "get_matching_paths")
def match_paths(box: Sandbox) -> None:
    for name in ("a1", "a2", "a10", "b1", "d/a1"):
        box.file(name)
    for pattern, names in [("a?", "a1 a2"), ("[b-c]*", "b1"), ("*/a*", "d/a1"), ("x*", "")]:
        found = box.fs.get_matching_paths(f"{box.uri()}/{pattern}")
        # As in TensorFlow, a plugin may answer with paths that lack the scheme.
        relative = sorted(path.split("tfhost-check-")[-1].partition("/")[2] for path in found)
        expect(f"matches of {pattern}", relative, names.split())


@RULES.add("a directory that was made is one, and is empty", "create_dir stat get_children")
def create_directory(box: Sandbox) -> None:
    uri = box.uri("d")
    box.fs.create_dir(uri)
    expect("is_directory", box.fs.is_directory(uri), True)
    expect("its listing", box.fs.get_children(uri), [])
    expect("its parent's listing", box.fs.get_children(box.uri()), ["d"])


@RULES.add("making what exists is ALREADY_EXISTS", "create_dir")
def create_existing(box: Sandbox) -> None:
    box.file("d/f")
    expect_status("over a directory", lambda: box.fs.create_dir(box.uri("d")), Code.ALREADY_EXISTS)
    expect_status("over a file", lambda: box.fs.create_dir(box.uri("d/f")), Code.ALREADY_EXISTS)


@RULES.add("parents are made, and a second time is no error", "recursively_create_dir stat")
def create_parents(box: Sandbox) -> None:
    create = box.fs.recursively_create_dir
    create(box.uri("a/b/c"))
    create(box.uri("a/b/c"))
    for name in ("a", "a/b", "a/b/c"):
        expect(f"{name} is a directory", box.fs.is_directory(box.uri(name)), True)
    expect_status("over a file", lambda: create(box.file("f")), Code.FAILED_PRECONDITION)


@RULES.add("deleting a file leaves its siblings untouched", "delete_file open_reader")
def delete_file(box: Sandbox) -> None:
    for name in ("f", "f2", "f[2]"):
        box.file(name)
    box.fs.delete_file(box.uri("f"))
    box.fs.delete_file(box.uri("f[2]"))
    box.expect_untouched("f2")
    box.expect_absent("f", "f[2]")


@RULES.add("deleting a missing file is NOT_FOUND", "delete_file")
def delete_missing(box: Sandbox) -> None:
    expect_status("deleting", lambda: box.fs.delete_file(box.uri("x")), Code.NOT_FOUND)


@RULES.add("delete_file refuses a directory", "delete_file open_reader")
def delete_file_refuses_directory(box: Sandbox) -> None:
    box.file("d/f")
    expect_status("deleting", lambda: box.fs.delete_file(box.uri("d")), Code.FAILED_PRECONDITION)
    box.expect_untouched("d/f")


@RULES.add(
    "deleting a directory leaves its siblings untouched", "create_dir delete_dir open_reader"
)
def delete_directory_siblings(box: Sandbox) -> None:
    box.file("xy")
    box.file("xz/f")
    box.fs.delete_dir(box.directory("x"))
    box.expect_untouched("xy", "xz/f")
    box.expect_absent("x")


@RULES.add("delete_dir refuses all but an empty directory", "delete_dir open_reader")
def delete_directory_refusals(box: Sandbox) -> None:
    box.file("d/f")
    delete = box.fs.delete_dir
    expect_status("a full directory", lambda: delete(box.uri("d")), Code.FAILED_PRECONDITION)
    expect_status("a file", lambda: delete(box.uri("d/f")), Code.FAILED_PRECONDITION)
    expect_status("a missing directory", lambda: delete(box.uri("x")), Code.NOT_FOUND)
    box.expect_untouched("d/f")


@RULES.add("deleting a tree leaves its siblings untouched", "delete_recursively open_reader")
def delete_tree(box: Sandbox) -> None:
    for name in ("x/a", "x/sub/b", "xy", "xz/c"):
        box.file(name)
    box.directory("x/empty")
    box.fs.delete_recursively(box.uri("x"))
    box.expect_untouched("xy", "xz/c")
    box.expect_absent("x/sub/b", "x")
    expect_status("a second time", lambda: box.fs.delete_recursively(box.uri("x")), Code.NOT_FOUND)


@RULES.add("renaming moves a file, over another too", "rename_file open_reader")
def rename_file(box: Sandbox) -> None:
    box.file("c", b"to be replaced")
    box.fs.rename_file(box.file("a", b"moving"), box.uri("b"))
    box.fs.rename_file(box.uri("b"), box.uri("c"))
    box.expect_content("c", b"moving")
    box.expect_absent("a", "b")


@RULES.add("renaming a file leaves its siblings untouched", "rename_file open_reader")
def rename_siblings(box: Sandbox) -> None:
    box.file("f2")
    box.fs.rename_file(box.file("f"), box.uri("g"))
    box.expect_untouched("f2")


@RULES.add("an empty file can be renamed", "rename_file stat")
def rename_empty(box: Sandbox) -> None:
    box.fs.rename_file(box.file("f", b""), box.uri("g"))
    box.expect_content("g", b"")


@RULES.add("renaming a missing file is NOT_FOUND", "rename_file open_reader")
def rename_missing(box: Sandbox) -> None:
    target = box.file("g")
    expect_status("renaming", lambda: box.fs.rename_file(box.uri("x"), target), Code.NOT_FOUND)
    box.expect_untouched("g")


@RULES.add("a directory is refused, or moves with its children", "rename_file open_reader")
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


@RULES.add("a file renamed or copied onto itself survives", "rename_file copy_file open_reader")
def onto_itself(box: Sandbox) -> None:
    uri = box.file("f")
    allowed = (Code.OK, Code.FAILED_PRECONDITION, Code.INVALID_ARGUMENT)
    expect_status("renaming", lambda: box.fs.rename_file(uri, uri), *allowed)
    box.expect_untouched("f")
    expect_status("copying", lambda: box.fs.copy_file(uri, uri), *allowed)
    box.expect_untouched("f")


@RULES.add("a copy has the same bytes, and replaces its target", "copy_file open_reader")
def copy_file(box: Sandbox) -> None:
    box.fs.copy_file(box.file("f", DATA), box.uri("g"))
    box.expect_content("f", DATA)
    box.expect_content("g", DATA)
    box.fs.copy_file(box.file("short"), box.uri("g"))
    box.expect_content("g", b"short")


@RULES.add("copying a missing file is NOT_FOUND", "copy_file open_reader")
def copy_missing(box: Sandbox) -> None:
    target = box.file("g")
    expect_status("copying", lambda: box.fs.copy_file(box.uri("x"), target), Code.NOT_FOUND)
    box.expect_untouched("g")


@RULES.add("closed files hold no descriptors", "open_reader")
def no_leaked_descriptors(box: Sandbox) -> None:
    rounds = 12

    def use_a_file() -> None:
        box.read_uri(box.files_to_read(b"f")[0].uri, 0, 1)

    use_a_file()
    before = box.open_descriptors()
    for _ in range(rounds):
        use_a_file()
    # A pool of connections may grow a little.
    if (leaked := box.open_descriptors() - before) >= rounds * 3 // 4:
        raise Mismatch("no descriptor left open", f"{leaked} more after {rounds} files")
