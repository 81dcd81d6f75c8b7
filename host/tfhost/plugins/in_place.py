"""Loads a plugin from its own file, with the libraries that it is made of. For workers only.

Its C imports bind to the runtime, which a worker has under TensorFlow's real names. Empty
stand-ins answer for TensorFlow's libraries, unless the plugin needs C++ code from one.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

from tfhost.abi import binding, installed
from tfhost.abi.elf import SharedLibrary
from tfhost.abi.native import CData
from tfhost.errors import PluginError
from tfhost.plugins import vendors

_FRAMEWORK = "libtensorflow_framework.so.2"
_OWN_CODE = re.compile("10tensorflow|3tsl")


def open_in_place(path: str, library: SharedLibrary) -> CData:
    if not binding.has_real_names():
        raise PluginError("it is made of several libraries, so it can load only in a worker")
    vendors.prepare_process(path)
    stand_ins = {name: f"{installed.STUB_DIR}/{name}" for name in os.listdir(installed.STUB_DIR)}
    if wanted := _framework_imports(library):
        stand_ins[_FRAMEWORK] = _find_framework(path, library, wanted)
    providers = [binding.open_library(file) for file in stand_ins.values()]
    return binding.open_plugin(path, library, providers)


def _framework_imports(library: SharedLibrary) -> list[str]:
    """The C++ symbols that only TensorFlow's own library could supply, if there are any."""
    if all(name.text != _FRAMEWORK for name in library.needed):
        return []
    imports = [each for each in library.imports if not each.weak and each.text.startswith("_Z")]
    wanted = {
        each.text for each in imports if each.source == _FRAMEWORK or _OWN_CODE.search(each.text)
    }
    if wanted:  # Abseil's names hold its version, which is what tells TensorFlow's versions apart.
        wanted.update(each.text for each in imports if each.text.startswith("_ZN4absl"))
    return sorted(wanted)


def _find_framework(path: str, library: SharedLibrary, wanted: list[str]) -> str:
    """The first real framework library on disk that defines what the plugin imports."""
    unfit = []
    for candidate in dict.fromkeys(map(os.path.realpath, _candidates(path, library))):
        try:
            framework = SharedLibrary.at(candidate)
        except (OSError, PluginError):
            continue
        if all(map(framework.exports, wanted)):
            return candidate
        unfit.append(candidate)

    version = vendors.tensorflow_version(path)
    source = f"TensorFlow {version}" if version else "the TensorFlow that it was built for"
    package = f"'tensorflow-cpu=={version}.*'" if version else "that version"
    raise PluginError(
        f"it imports {len(wanted)} C++ symbols, such as {binding.demangle(min(wanted, key=len))}, "
        f"that only {_FRAMEWORK} of {source} defines"
        + "".join(f", and {other} is another version" for other in unfit[:1])
        + f"; install {package}, or add the library's directory to LD_LIBRARY_PATH"
    )


def _candidates(path: str, library: SharedLibrary) -> Iterator[str]:
    origin = os.path.dirname(path)
    folders = [
        *os.environ.get("LD_LIBRARY_PATH", "").split(":"),
        *library.search_folders(origin),
        *(
            f"{packages}/tensorflow"
            for packages in (os.path.dirname(origin), *sys.path)
            if packages
        ),
    ]
    return (f"{folder}/{_FRAMEWORK}" for folder in folders if os.path.isabs(folder))
