"""What the dynamic linker reads in a shared library, and where in the file each name lies.

Every start of a program passes through here, so it reads only these few tables, with `struct`.
A general ELF library takes longer to import than tfhost takes to start.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tfhost.errors import PluginError

DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT = 1, 4, 5, 6, 10, 11
DT_RPATH, DT_SYMBOLIC, DT_RUNPATH, DT_GNU_HASH = 15, 16, 29, 0x6FFFFEF5
DT_VERSYM, DT_VERNEED = 0x6FFFFFF0, 0x6FFFFFFE
_ET_DYN, _PT_LOAD, _PT_DYNAMIC, _STB_WEAK, _SHN_UNDEF = 3, 1, 2, 2, 0

_HEADER = struct.Struct("=16xHH12xQ16xH6x")  # type, machine, program headers' offset and count
_SEGMENT = struct.Struct("=I4xQQ8xQ16x")  # type, offset, address, size in the file
_SYMBOL = struct.Struct("=IBxH16x")  # name, info, section
_NEED = struct.Struct("=2xHIII")  # versions, library's name, steps to the first and the next
_NEEDED_VERSION = struct.Struct("=6xH4xI")  # number, step to the next
VERSION = struct.Struct("=H")
DYNAMIC_ENTRY = struct.Struct("=qQ")  # tag, value

_MACHINES = {
    3: "x86",
    8: "MIPS",
    20: "PowerPC",
    21: "PowerPC64",
    22: "s390",
    40: "ARM",
    62: "x86-64",
    183: "AArch64",
    243: "RISC-V",
    258: "LoongArch",
}
_BUILD_SHARED = "build it for Linux with -shared -fPIC"


class Name(NamedTuple):
    text: str
    offset: int  # In the file.


class Import(NamedTuple):
    text: str
    offset: int
    weak: bool
    source: str = ""  # The library whose version of the symbol it asks for, if any.
    version_offset: int = 0


class SharedLibrary:
    """Reads the library open at `descriptor`. Raises `PluginError` unless it could load here."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        try:
            self._read_tables(self._read_segments())
        except (KeyError, ValueError) as error:
            raise PluginError("its dynamic section is damaged; build or copy it again") from error

    @classmethod
    def at(cls, path: str) -> SharedLibrary:
        with open(path, "rb", buffering=0) as file:
            return cls(file.fileno())

    def exports(self, symbol: str) -> bool:
        wanted = symbol.encode() + b"\0"
        found = self._strings.find(wanted)
        while found >= 0 and found not in self._defined:
            found = self._strings.find(wanted, found + 1)
        return found >= 0

    def search_folders(self, origin: str) -> list[str]:
        """The run path, for a library that lies in the folder `origin`."""
        return [
            entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in self.run_path
        ]

    def _read(self, offset: int, size: int) -> bytes:
        self._check_extent(offset + size)
        return os.pread(self._descriptor, size, offset)

    def _check_extent(self, end: int) -> None:
        if end > self._size:
            raise PluginError(f"it is cut short at {self._size} bytes; build or copy it again")

    def _read_segments(self) -> tuple[int, int]:
        """Returns the offset and the size of the dynamic segment."""
        if os.pread(self._descriptor, 4, 0) != b"\x7fELF":
            raise PluginError(f"not a shared library (it has no ELF header); {_BUILD_SHARED}")
        header = self._read(0, _HEADER.size)
        theirs, ours = _architecture(header), _own_architecture()
        if theirs != ours:
            raise PluginError(
                f"built for another architecture, {theirs}; build or install it for {ours}"
            )
        kind, _, table, count = _HEADER.unpack(header)
        segments = list(_SEGMENT.iter_unpack(self._read(table, count * _SEGMENT.size)))
        dynamic = [(offset, size) for kind, offset, _, size in segments if kind == _PT_DYNAMIC]
        if kind != _ET_DYN or not dynamic:
            raise PluginError(f"not a shared library but a program or object file; {_BUILD_SHARED}")
        self._loads = [segment[1:] for segment in segments if segment[0] == _PT_LOAD]
        for offset, _, size in self._loads:
            self._check_extent(offset + size)
        return dynamic[0]

    def _read_tables(self, dynamic: tuple[int, int]) -> None:
        start, size = dynamic
        entries = list(DYNAMIC_ENTRY.iter_unpack(self._read(start, size - size % 16)))
        entries = entries[: [tag for tag, _ in entries].index(0)]
        values = dict(entries)
        self.tag_offsets = {tag: start + 16 * index for index, (tag, _) in enumerate(entries)}

        self._strings_offset = self._offset_of(values[DT_STRTAB])
        self._strings = self._read(self._strings_offset, values[DT_STRSZ])
        self.needed = [self._name(value) for tag, value in entries if tag == DT_NEEDED]
        run_path = values.get(DT_RUNPATH, values.get(DT_RPATH))
        self.run_path = [] if run_path is None else self._name(run_path).text.split(":")

        table_size = self._symbol_count(values) * _SYMBOL.size
        symbols = list(
            _SYMBOL.iter_unpack(self._read(self._offset_of(values[DT_SYMTAB]), table_size))
        )
        self._defined = {name for name, _, section in symbols if section != _SHN_UNDEF}
        undefined = [
            (index, name, info >> 4 == _STB_WEAK)
            for index, (name, info, section) in enumerate(symbols)
            if name and section == _SHN_UNDEF
        ]
        self.imports: list[Import] = []
        sources = dict(self._version_sources(values))
        for index, name, weak in undefined:
            symbol = Import(*self._name(name), weak)
            if sources:
                offset = self._offset_of(values[DT_VERSYM]) + VERSION.size * index
                (version,) = VERSION.unpack(self._read(offset, VERSION.size))
                symbol = symbol._replace(source=sources.get(version, ""), version_offset=offset)
            self.imports.append(symbol)

    def _version_sources(self, values: dict[int, int]) -> Iterator[tuple[int, str]]:
        """Each version that imports ask for, by number, with the library that defined it."""
        need = self._offset_of(values[DT_VERNEED]) if DT_VERNEED in values else 0
        while need:
            count, file, first, following = _NEED.unpack(self._read(need, _NEED.size))
            entry = need + first
            for _ in range(count):
                number, step = _NEEDED_VERSION.unpack(self._read(entry, _NEEDED_VERSION.size))
                yield number, self._name(file).text
                entry += step
            need = need + following if following else 0

    def _offset_of(self, address: int) -> int:
        for offset, start, size in self._loads:
            if start <= address < start + size:
                return int(offset + address - start)
        raise ValueError(address)

    def _name(self, index: int) -> Name:
        text = os.fsdecode(self._strings[index : self._strings.index(0, index)])
        return Name(text, self._strings_offset + index)

    def _words(self, offset: int, count: int) -> list[int]:
        return memoryview(self._read(offset, 4 * count)).cast("I").tolist()

    def _symbol_count(self, values: dict[int, int]) -> int:
        """ELF stores no count, so it is found at the end of the hash table's last chain."""
        if DT_GNU_HASH not in values:
            return self._words(self._offset_of(values[DT_HASH]), 2)[1]
        table = self._offset_of(values[DT_GNU_HASH])
        bucket_count, first_hashed, filter_words = self._words(table, 3)
        buckets = table + 16 + 8 * filter_words
        last = max(self._words(buckets, bucket_count))
        if last < first_hashed:
            return first_hashed
        chains = buckets + 4 * bucket_count
        while not self._words(chains + 4 * (last - first_hashed), 1)[0] & 1:
            last += 1
        return last + 1


def _architecture(header: bytes) -> str:
    big_endian = header[5] == 2
    machine = int.from_bytes(header[18:20], "big" if big_endian else "little")
    name = _MACHINES.get(machine, f"machine {machine}")
    return f"{name} ({32 * header[4]}-bit{', big-endian' if big_endian else ''})"


def _own_architecture() -> str:
    with open("/proc/self/exe", "rb", buffering=0) as interpreter:
        return _architecture(interpreter.read(_HEADER.size))
