"""What real stores get wrong: odd names, large things, stale caches, races and leaks."""

from __future__ import annotations

import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial

from tfhost.abi.native import ffi, lib
from tfhost.conformance.fs.contract import expect_read
from tfhost.conformance.fs.rule import DATA, Rules
from tfhost.conformance.fs.sandbox import Sandbox
from tfhost.conformance.fs.survey import LARGE
from tfhost.conformance.outcome import Mismatch, expect
from tfhost.conformance.process import expect_no_leak, in_threads
from tfhost.errors import InvalidArgumentError, OpError, UnimplementedError

RULES = Rules()

# Each name, and one that it is confused with if it is read as a pattern, as SQL or as a URL.
_LOOKALIKES = {
    "pattern": [("a*", "ab"), ("b?", "bc"), ("[c]", "c"), ("d.", "de"), ("\\e", "e"), ("{f}", "f")],
    "sql": [("a%", "ab"), ("b_", "bc"), ("c's", "cs"), ('"d"', "d"), ("e;--", "e"), ("F", "f")],
    "url": [("%41", "A"), ("b#c", "b"), ("c?d=e&f", "c"), ("d+e", "d e"), ("e%2Fg", "e:g")],
    "text": [
        *((" a", "a"), ("b ", "b"), (".c", "c"), ("d..", "d"), ("e,f", "e|f"), ("%s%s%n", "$g")),
        *(("\U0001f600", "\u00e9"), ("~", "<h>"), ("n" * 199 + "1", "n" * 199 + "2")),
    ],
}


def _expect_names(what: str, actual: Iterable[str], expected: Iterable[str]) -> None:
    found, wanted = Counter(actual), Counter(iter(expected))
    differences = {"missing": wanted - found, "extra or repeated": found - wanted}
    if told := [f"{n.total()} {how}, such as {min(n)!r}" for how, n in differences.items() if n]:
        raise Mismatch(f"{what}: {wanted.total()} names", "; ".join(told))


def _matches(box: Sandbox, pattern: str) -> list[str]:
    found = box.fs.get_matching_paths(f"{box.uri()}/{pattern}")
    return [path.split("tfhost-check-")[-1].partition("/")[2] for path in found]


def _check_lookalikes(box: Sandbox, pairs: list[tuple[str, str]]) -> None:
    can = box.fs.capabilities
    names = [name for pair in pairs for name in pair]
    # The lookalikes come first, so that the odd names have something to be mistaken for.
    for made in ([other for _, other in pairs], [name for name, _ in pairs]):
        for name in made:
            box.expect_absent(f"files/{name}", f"trees/{name}")
        for name in made:
            box.file(f"files/{name}")
            box.file(f"trees/{name}/{name}")
    for name in names:
        for path in (f"files/{name}", f"trees/{name}/{name}"):
            box.expect_content(path, os.fsencode(path))
        expect(f"the listing of {name!r}", box.bare.get_children(box.uri(f"trees/{name}")), [name])
    for folder in ("files", "trees"):
        _expect_names("the listing", box.bare.get_children(box.uri(folder)), names)
    if "get_matching_paths" in can:
        _expect_names("matches of *", _matches(box, "files/*"), (f"files/{n}" for n in names))
    if not {"rename_file", "delete_file", "delete_recursively"} <= can:
        return
    for name, _ in pairs:
        box.fs.copy_file(box.uri(f"files/{name}"), box.uri(f"trees/{name}/copy{name}"))
        box.fs.rename_file(box.uri(f"files/{name}"), box.uri(f"trees/{name}/moved{name}"))
        for made_by in ("copy", "moved"):
            box.expect_content(f"trees/{name}/{made_by}{name}", os.fsencode(f"files/{name}"))
        box.fs.delete_file(box.file(f"files/{name}"))
        box.fs.delete_recursively(box.uri(f"trees/{name}"))
        if {"create_dir", "delete_dir"} <= can:
            box.fs.create_dir(box.uri(f"trees/{name}"))
            box.fs.delete_dir(box.uri(f"trees/{name}"))
        box.expect_absent(f"files/{name}", f"trees/{name}")
    for _, other in pairs:
        box.expect_untouched(f"files/{other}", f"trees/{other}/{other}")


@RULES.add("* ? [ . { and \\ in a name mean only themselves", "open_reader get_children")
def names_like_patterns(box: Sandbox) -> None:
    _check_lookalikes(box, _LOOKALIKES["pattern"])


@RULES.add("% _ ; quotes and case in a name mean only themselves", "open_reader get_children")
def names_like_sql(box: Sandbox) -> None:
    _check_lookalikes(box, _LOOKALIKES["sql"])


@RULES.add("% # ? & + and : in a name mean only themselves", "open_reader get_children")
def names_like_urls(box: Sandbox) -> None:
    _check_lookalikes(box, _LOOKALIKES["url"])


@RULES.add("names are not trimmed, hidden, cut short or formatted", "open_reader get_children")
def names_are_kept(box: Sandbox) -> None:
    _check_lookalikes(box, _LOOKALIKES["text"])


@RULES.add("a long, deep path works, or is INVALID_ARGUMENT", "open_reader get_children")
def deep_paths(box: Sandbox) -> None:
    deep = "/".join(f"level-{n:02}-of-forty" for n in range(40))
    with suppress(InvalidArgumentError):
        for name in "ab":
            box.file(f"{deep}/{name}")
        box.expect_untouched(f"{deep}/a", f"{deep}/b")
        _expect_names("the listing", box.bare.get_children(box.uri(deep)), "ab")
        if "delete_recursively" in box.fs.capabilities:
            box.fs.delete_recursively(box.uri(deep.partition("/")[0]))
            box.expect_absent(f"{deep}/a", deep)


@RULES.add("names that sort around a directory's keys are listed once", "get_children")
def list_neighbours(box: Sandbox) -> None:
    # In a sorted store "a.b" falls between the marker "a" and the key "a/x".
    names = ("a/x", "a/y/z", "a-b", "a.b/x", "a0", "ab/x", "d/d")
    for outside in ("d.x", "d0", "dd/x"):
        box.file(outside)
    uri, children = box.directories_to_read(*names)[0]
    for spelled in (uri, f"{uri}/"):
        _expect_names("the listing", box.bare.get_children(spelled), children)


@RULES.add("a listing, a match and a deletion go past the first page", "get_children")
def list_large(box: Sandbox) -> None:
    # Pages hold 1,000 names on most stores and 5,000 on some. A slow store gets the fewer.
    names: list[str] = []
    start = time.monotonic()

    def make_some(_: int) -> None:
        for number in range(len(names), len(names) + 50):
            names.append(f"part-{number}")
            box.file(names[-1], b"")

    while len(names) < 1100 or (len(names) < 5100 and time.monotonic() < start + 3):
        in_threads(1, make_some)
    _expect_names("the listing", box.bare.get_children(box.uri()), names)
    if box.raw.has("get_matching_paths"):
        _expect_names("matches of part-*", _matches(box, "part-*"), names)
    if box.raw.has("delete_recursively"):
        box.fs.delete_recursively(box.uri())
        box.expect_absent("", names[-1], min(names), max(names))


@RULES.add("only * ? [ and \\ are special in a pattern", "get_matching_paths")
def match_literals(box: Sandbox) -> None:
    for name in ("a.b", "axb", "a_b", "a%b", "a+b", "A.B", "d/a.b", "d/e/a.b"):
        box.file(name)
    for pattern, names in {
        "a.*": "a.b",
        "?_b": "a_b",
        "a%*": "a%b",
        "a+?": "a+b",
        "*.b": "a.b",
        "a.b": "a.b",
        "?": "d",
        "d/*": "d/a.b d/e",
        "d?a.b": "",
        "none": "",
        "none/*": "",
    }.items():
        _expect_names(f"matches of {pattern}", _matches(box, pattern), names.split())


@RULES.add("offsets and sizes past 4 GiB do not wrap around", "open_reader")
def large_offsets(box: Sandbox) -> None:
    for uri, size, _ in box.files_to_read(b"0123456789"):
        with box.raw.open("new_random_access_file", uri) as file:
            for offset in ((1 << 31) + 2, (1 << 32) - 2, (1 << 32) + 2, 1 << 40):
                expect_read(file, offset, 4, max(0, min(4, size - offset)))
    # Only a hole makes a file this large at no cost.
    if box.can_make_files and box.file("sparse", b"") and (path := box.local_path("sparse")):
        os.truncate(path, 1 << 20)
        if os.stat(path).st_blocks == 0:
            with open(path, "r+b") as sparse:
                os.pwrite(sparse.fileno(), b"far", 5 << 30)
            box.fs.flush_caches()
            expect("the bytes at 5 GiB", box.read("sparse", 5 << 30, 3), b"far")
            if "stat" in box.fs.capabilities:
                expect("the size", box.fs.stat(box.uri("sparse")).size, (5 << 30) + 3)
                expect("get_file_size", box.fs.get_file_size(box.uri("sparse")), (5 << 30) + 3)


@RULES.add("files of several blocks, or of exactly one, come back whole", "open_writer open_reader")
def large_files(box: Sandbox) -> None:
    data = random.Random(1).randbytes((17 << 20) + 1)
    for size in (4096, 1 << 16, 1 << 20, len(data)):
        box.file("f", data[:size])
        with box.raw.open("new_random_access_file", box.uri("f")) as file:
            expect(f"a file of {size} bytes", expect_read(file, 0, size + 1, size), data[:size])
    with closing(box.fs.open_reader(box.uri("f"))) as reader:
        for offset in [(1 << power) + shift for power in range(9, 25) for shift in (-2, 0)]:
            expect(f"5 bytes at {offset}", reader.read(offset, 5), data[offset : offset + 5])
    if "rename_file" in box.fs.capabilities:
        box.fs.copy_file(box.uri("f"), box.uri("g"))
        box.fs.rename_file(box.uri("g"), box.uri("h"))
        box.expect_content("h", data)


@RULES.add(
    "many small appends make one file, and a short one replaces it", "open_writer open_reader"
)
def many_appends(box: Sandbox) -> None:
    with closing(box.fs.open_writer(box.uri("f"))) as writer:
        for number, start in enumerate(range(0, len(DATA), 997)):
            writer.append(DATA[start : start + 997])
            if number % 25 == 0:
                writer.flush()
    box.expect_content("f", DATA)
    box.file("f", b"\0\r\n\0")
    expect("the new file", box.read("f", 0, len(DATA)), b"\0\r\n\0")


@RULES.add("files that are open together keep apart", "open_writer open_reader")
def many_open_files(box: Sandbox) -> None:
    names = [f"f{number}" for number in range(70)]
    with ExitStack() as stack:
        writers = [stack.enter_context(closing(box.fs.open_writer(box.uri(n)))) for n in names]
        for part in (slice(1), slice(1, None)):
            for name, writer in zip(names, writers, strict=True):
                writer.append(name[part].encode())
    with ExitStack() as stack:
        readers = [stack.enter_context(closing(box.fs.open_reader(box.uri(n)))) for n in names]
        box.expect_untouched(names[0])  # This opens and closes a second reader of one of them.
        for name, reader in zip(names, readers, strict=True):
            expect(f"the content of {name}", reader.read(0, len(name)), name.encode())


@RULES.add("every answer follows every change", "open_writer open_reader stat get_children")
def no_stale_answers(box: Sandbox) -> None:
    files: dict[str, bytes] = {"kept": b"kept"}
    box.file("kept")

    def append(name: str, data: bytes) -> None:
        with closing(box.fs.open_appender(box.uri(name))) as writer:
            writer.append(data)
        files[name] = files.get(name, b"") + data

    generator, can = random.Random(0), box.fs.capabilities
    steps = ["open_writer", "open_appender", "copy_file", "rename_file", "delete_file"]
    for number in range(60):
        step, (name, other) = generator.choice(steps), generator.sample("abc", 2)
        if step not in can or (step in steps[2:] and name not in files):
            step = "open_writer"
        data = generator.randbytes(generator.choice([0, 4, 4, 9, 70_000]))
        if step == "open_writer":
            box.file(name, data)
            files[name] = data
        elif step == "open_appender":
            append(name, data)
        elif step == "delete_file":
            box.fs.delete_file(box.uri(name))
            del files[name]
        else:
            getattr(box.fs, step)(box.uri(name), box.uri(other))
            files[other] = files.pop(name) if step == "rename_file" else files[name]
        if number % 20 == 19:
            box.fs.flush_caches()
        try:
            _expect_files(box, "abc", files)
        except Mismatch as mismatch:
            raise Mismatch(f"after {step}({name}), {mismatch.expected}", mismatch.actual) from None


def _expect_files(box: Sandbox, names: Iterable[str], files: dict[str, bytes]) -> None:
    _expect_names("the listing", box.bare.get_children(box.uri()), files)
    for name in names:
        expect(f"{name} exists", box.fs.path_exists(box.uri(name)), name in files)
        if name in files:
            expect(f"size of {name}", box.fs.stat(box.uri(name)).size, len(files[name]))
            expect(f"content of {name}", box.read(name, 0, 1 << 20), files[name])
        else:
            with suppress(OpError):
                raise Mismatch(f"{name} to be gone", repr(box.read(name, 0, 9)))


def _for_a_while(most: int) -> Iterator[int]:
    """Races need many tries, which a slow store would take too long over."""
    deadline = time.monotonic() + 1.5
    for number in range(most):
        yield number
        if time.monotonic() > deadline:
            return


@RULES.add("thousands of reads from many threads get their own bytes", "open_reader")
def read_races(box: Sandbox) -> None:
    uri, _, data = max(box.files_to_read(DATA), key=lambda file: file.size)

    def read(thread: int) -> None:
        generator, buffer = random.Random(thread), ffi.new("char[]", len(DATA))
        for _ in _for_a_while(4000):
            offset = generator.randrange(len(data) or 1)
            wanted = data[offset : offset + generator.choice([64, 5000, len(DATA)])]
            # The bare slot, since time in Python is time in which no two reads can overlap.
            count = file.table.read(file.handle, offset, len(wanted), buffer, statuses[thread])
            what = f"{len(wanted)} bytes at {offset}"
            expect(what, ffi.unpack(buffer, min(max(count, 0), len(wanted))), wanted)

    statuses = [ffi.gc(lib.TF_NewStatus(), lib.TF_DeleteStatus) for _ in range(8)]
    with box.raw.open("new_random_access_file", uri) as file:
        in_threads(8, read)


@RULES.add(
    "threads can make, list and delete files at once", "open_writer open_reader get_children"
)
def write_races(box: Sandbox) -> None:
    can = box.fs.capabilities

    def work(thread: int) -> None:
        for number in _for_a_while(40):
            folder, data = f"d{number}/sub", DATA[thread + number :][:100_000]
            name = f"{folder}/{thread}"
            box.file(name, data)  # Its parents may be another thread's.
            if "rename_file" in can:
                box.fs.rename_file(box.uri(name), box.uri(name := f"{name}-moved"))
            box.expect_content(name, data)
            listed = name.rpartition("/")[2] in box.fs.get_children(box.uri(folder))
            expect(f"{name} is listed", listed, True)
            if "delete_file" in can and thread % 2:
                box.fs.delete_file(box.uri(name))

    in_threads(8, work)


@RULES.add("a call that fails holds no lock and no descriptor", "open_reader")
def failures_release(box: Sandbox) -> None:
    file = box.files_to_read(b"f")[0]
    wrong = [box.uri("none/none")]
    if box.can_make_files:  # Nothing here may be a file of the user's.
        wrong += [box.directory("d"), f"{box.file('d/f')}/under"]
    operations: list[Callable[[str], object]] = [
        partial(box.read_uri, offset=0, size=1),
        *(box.fs.map_file, box.fs.stat, box.fs.get_file_size, box.fs.get_children),
    ]
    if box.can_make_files:
        operations += [
            lambda uri: box.fs.open_writer(uri).close(),
            lambda uri: box.fs.open_appender(uri).close(),
            lambda uri: box.fs.copy_file(box.uri("d/f"), uri),
            lambda uri: box.fs.copy_file(uri, box.uri("copy")),
            lambda uri: box.fs.rename_file(box.uri("none/other"), uri),
            *(box.fs.create_dir, box.fs.delete_file, box.fs.delete_dir),
        ]

    def fail() -> None:
        for operation in operations:
            for uri in wrong:
                with suppress(OpError):
                    operation(uri)

    fail()
    before, rounds = box.open_descriptors(), 12
    for _ in range(rounds):
        fail()
    expect("a read after the failures", box.read_uri(file.uri, 0, 1), file.data[:1])
    if (leaked := box.open_descriptors() - before) >= rounds * 3 // 4:
        raise Mismatch("no descriptor left open", f"{leaked} more after {rounds} rounds")


@RULES.add("closed files and regions hold no memory", "open_reader")
def no_leaked_memory(box: Sandbox) -> None:
    uri, _, data = max(box.files_to_read(DATA), key=lambda file: file.size)
    if len(data) < len(DATA):
        raise UnimplementedError(f"needs a file of {len(DATA)} bytes or more")
    expect_no_leak("reading a file", partial(box.read_uri, uri, 0, len(DATA)), len(DATA))
    if "map_file" in box.fs.capabilities and len(data) < LARGE:
        expect_no_leak("mapping a file", lambda: bytes(box.fs.map_file(uri)), len(DATA))
    if box.can_make_files:
        expect_no_leak("writing a file", partial(box.file, "g", DATA), len(DATA))
