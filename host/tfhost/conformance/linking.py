"""How a plugin that brings its own protobuf must be linked."""

from __future__ import annotations

from tfhost.abi.binding import is_tensorflow_library
from tfhost.abi.elf import SharedLibrary
from tfhost.conformance.outcome import Mismatch

SUMMARY = "in TensorFlow, the plugin would call its own protobuf and not TensorFlow's"


def links_protobuf(path: str) -> bool:
    return any(name.text.startswith("libprotobuf") for name in SharedLibrary.at(path).needed)


def check_order(path: str) -> None:
    """The loader binds a symbol to the first library that has it, and TensorFlow has protobuf's."""
    needed = [name.text for name in SharedLibrary.at(path).needed]
    protobuf = next(name for name in needed if name.startswith("libprotobuf"))
    for earlier in filter(is_tensorflow_library, needed[: needed.index(protobuf)]):
        raise Mismatch(
            f"{protobuf} to be linked before {earlier}, as tfhost::plugin does it",
            "it comes after, so TensorFlow would crash when it calls the plugin",
        )
