"""Writes the C source of `tfhost._native`, with declarations derived from the headers.

Usage: emit_native.py COMPILER OUTPUT HEADER...
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from cffi import FFI

INCLUDE = Path(__file__).resolve().parents[1] / "include"
SYSTEM_INCLUDE = re.compile(r"#include <(.+)>")
ABI_CONSTANT = re.compile(r"#define (TF|TP|GO|TFHOST)_\w+ \d+$")


def declarations(compiler: str, source: str, headers: list[Path]) -> str:
    """Preprocesses the headers. cffi knows the standard types, so system headers are left empty."""
    with tempfile.TemporaryDirectory() as empty_headers:
        for header in headers:
            for name in SYSTEM_INCLUDE.findall(header.read_text()):
                Path(empty_headers, name).touch()
        options = ["-E", "-P", "-dD", "-nostdinc", "-DTFHOST_CFFI=", "-xc"]
        text = subprocess.check_output(
            [compiler, *options, f"-I{INCLUDE}", f"-I{empty_headers}", "-"], input=source, text=True
        )
    lines = text.splitlines()
    return "\n".join(line for line in lines if not line.startswith("#") or ABI_CONSTANT.match(line))


def main(compiler: str, output: str, *headers: str) -> None:
    source = "".join(f'#include "{header}"\n' for header in headers)
    ffi = FFI()
    ffi.cdef(declarations(compiler, source, [Path(header) for header in headers]))
    ffi.set_source("tfhost._native", source)
    ffi.emit_c_code(output)
    Path(output).touch()  # cffi leaves an unchanged file alone, which would look out of date.


if __name__ == "__main__":
    main(*sys.argv[1:])
