"""`python -m tfhost.tensorflow SCRIPT`: runs a program whose TensorFlow has tfhost's schemes."""

from __future__ import annotations

import argparse
import importlib.machinery
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from tfhost import lifecycle
from tfhost.errors import Error
from tfhost.host import Host, default_host
from tfhost.tensorflow.bridge import BRIDGE


class _AfterImport(importlib.machinery.PathFinder):
    """Waits for the program to import TensorFlow, since it may set variables for it first."""

    action: Callable[[], None]

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = super().find_spec(fullname, path, target) if fullname == "tensorflow" else None
        if spec and spec.origin:
            spec.loader = _ActingLoader(fullname, spec.origin)
        return spec


class _ActingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _AfterImport.action()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m tfhost.tensorflow",
        description="Run a Python program, and let its TensorFlow open tfhost's schemes.",
    )
    parser.add_argument("--plugin-dir", action="append", default=[], metavar="DIR")
    parser.add_argument(
        "--scheme", action="append", help="register only this one (default: all); may be repeated"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGUMENT]...")
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if not options.command:
        parser.error("name the script to run")
    script = options.command[0]
    if not options.is_module and not os.path.exists(script):
        parser.error(f"cannot open {script}: no such file")
    host = Host(options.plugin_dir) if options.plugin_dir else default_host()

    def register() -> None:
        try:
            BRIDGE.register(host, options.scheme)
        except Error as error:
            sys.exit(f"{parser.prog}: {error}")

    # Now, so that the program's own exit handlers still have their files.
    lifecycle.run_early(lifecycle.Phase.BRIDGE)
    if "tensorflow" in sys.modules:
        register()
    else:
        _AfterImport.action = register
        sys.meta_path.insert(0, _AfterImport)
    sys.argv = options.command
    if options.is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
