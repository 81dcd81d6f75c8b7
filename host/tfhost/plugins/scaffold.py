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
project({name} LANGUAGES {language})

# The hint is the tfhost that wrote this file. Elsewhere: -Dtfhost_DIR="$(tfhost plugins cmake-dir)"
find_package(tfhost 0.1 REQUIRED HINTS [[{cmake_dir}]])

add_library({name} MODULE {sources})
target_link_libraries({name} PRIVATE tfhost::plugin)
target_compile_options({name} PRIVATE -g -Wall -Wextra)
set_target_properties({name} PROPERTIES {language}_VISIBILITY_PRESET hidden)
{extra}
# In a wheel this folder is in site-packages, where tfhost and TensorFlow look for plugins.
install(TARGETS {name} DESTINATION tensorflow-plugins)
"""

_PYPROJECT = """\
[build-system]
requires = ["scikit-build-core>=0.11"]
build-backend = "scikit_build_core.build"

[project]
name = "{distribution}"
version = "0.1.0"
readme = "README.md"

[tool.scikit-build]
# The wheel holds one library and no Python, so it suits every version of Python.
wheel.py-api = "py3"
wheel.packages = []
sdist.exclude = ["build"]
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

`pip wheel .` builds a wheel. Once that is installed, tfhost needs no `--plugin-dir`.
"""


class _Template(NamedTuple):
    example: str
    summary: str
    cmake_extra: str = ""


TEMPLATES = {
    ("fs", "c"): _Template(
        "posix_fs",
        "A filesystem plugin for tfhost and TensorFlow. It serves local files as `{scheme}:///path`.",
        'target_compile_definitions({name} PRIVATE {macro}_SCHEME="{scheme}")\n',
    ),
    ("graph", "c"): _Template(
        "strip_debug",
        "A graph plugin for tfhost and TensorFlow. It turns debugging ops into Identity.",
    ),
    ("graph", "c++"): _Template(
        "scaled_tanh",
        "A graph plugin for tfhost and TensorFlow. It fuses `Tanh(x * scale)`, where the scale is\n"
        "a constant scalar, into the op `{op}`, and has that op's CPU kernel.",
        "target_compile_features({name} PRIVATE cxx_std_17)\n",
    ),
    ("kernel", "c"): _Template(
        "scaled_square",
        "A kernel plugin for tfhost and TensorFlow. It defines the op `{op}` and its CPU kernel.",
    ),
}
KINDS = list(dict.fromkeys(kind for kind, _ in TEMPLATES))
LANGUAGES = {"c": "C", "c++": "CXX"}  # With CMake's names for them.


def write_project(kind: str, folder: Path, language: str = "c") -> None:
    """The folder's name is the plugin's."""
    name = folder.name
    if not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"{name!r} cannot name a plugin: use a letter followed by letters, digits, _ or -"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise AlreadyExistsError(f"{folder} already exists; choose another name")

    template = TEMPLATES.get((kind, language))
    if template is None:
        raise InvalidArgumentError(f"there is no {kind} template in {language}; omit --language")
    new_spellings = _spellings(name)
    if "{op}" in template.summary:
        from tfhost.graph.catalog import is_stock_op

        if is_stock_op(new_spellings.op):
            raise AlreadyExistsError(
                f"the template would define the op {new_spellings.op}, which TensorFlow has "
                f"already; choose another name, such as my_{name}"
            )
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
        "sources": " ".join(file for file in files if file.endswith((".c", ".cc"))),
        "language": LANGUAGES[language],
        "distribution": new_spellings.identifier.replace("_", "-"),
        "cmake_dir": installed.CMAKE_DIR,
    }
    fields["extra"] = template.cmake_extra.format_map(fields)
    files["CMakeLists.txt"] = _CMAKE_LISTS.format_map(fields)
    files["pyproject.toml"] = _PYPROJECT.format_map(fields)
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
