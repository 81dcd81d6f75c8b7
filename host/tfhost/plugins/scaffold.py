"""Writes a new plugin project. Its sources are those of an example, under the new name."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from tfhost.abi import installed
from tfhost.errors import AlreadyExistsError, InvalidArgumentError

_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)

_CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.20)
project({name} LANGUAGES C)

# The hint is the tfhost that wrote this file. Elsewhere: -Dtfhost_DIR="$(tfhost plugins cmake-dir)"
find_package(tfhost REQUIRED HINTS [[{cmake_dir}]])

add_library({name} MODULE {sources})
target_link_libraries({name} PRIVATE tfhost::plugin)
target_compile_options({name} PRIVATE -g -Wall -Wextra)
set_target_properties({name} PROPERTIES C_VISIBILITY_PRESET hidden)
"""

_README = """\
# {name}

{summary}

```sh
cmake -B build
cmake --build build
tfhost plugins check build/lib{name}.so
tfhost --plugin-dir build plugins list
```
"""


class _Template(NamedTuple):
    example: str
    summary: str
    cmake_extra: str = ""


TEMPLATES = {
    "fs": _Template(
        "posix_fs",
        "A filesystem plugin for tfhost and TensorFlow. It serves local files as `{scheme}:///path`.",
        'target_compile_definitions({name} PRIVATE {macro}_SCHEME="{scheme}")\n',
    ),
    "graph": _Template(
        "strip_debug",
        "A graph plugin for tfhost and TensorFlow. It turns debugging ops into Identity.",
    ),
    "kernel": _Template(
        "scaled_square",
        "A kernel plugin for tfhost and TensorFlow. It defines the op `{op}` and its CPU kernel.",
    ),
}


def write_project(kind: str, folder: Path) -> None:
    """The folder's name is the plugin's."""
    name = folder.name
    if not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"{name!r} cannot name a plugin: use a letter followed by letters, digits, _ or -"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AlreadyExistsError(f"{folder} already exists; choose another name")

    template = TEMPLATES[kind]
    new_spellings = _spellings(name)
    renamed = dict(zip(_spellings(template.example), new_spellings, strict=True))

    def rename(text: str) -> str:
        return re.sub("|".join(renamed), lambda found: renamed[found[0]], text)

    example = Path(installed.EXAMPLE_DIR, template.example)
    files = {rename(file.name): rename(file.read_text()) for file in sorted(example.iterdir())}
    fields = {
        "name": name,
        "macro": new_spellings.macro,
        "op": new_spellings.op,
        "scheme": new_spellings.op.lower(),  # TensorFlow allows no underscore in a scheme.
        "sources": " ".join(file for file in files if file.endswith(".c")),
        "cmake_dir": installed.CMAKE_DIR,
    }
    files["CMakeLists.txt"] = (_CMAKE_LISTS + template.cmake_extra).format_map(fields)
    files["README.md"] = _README.format(name=name, summary=template.summary.format_map(fields))
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text)


class _Spellings(NamedTuple):
    identifier: str
    macro: str
    op: str


def _spellings(name: str) -> _Spellings:
    words = [word for word in re.split("[_-]", name) if word]
    op = "".join(word[0].upper() + word[1:] for word in words)
    return _Spellings("_".join(words), "_".join(words).upper(), op)
