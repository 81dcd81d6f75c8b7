"""`python -m tfhost.compat`: runs a program in which `import tensorflow` gives `tfhost.compat`."""

from __future__ import annotations

import os
import runpy
import sys

import click

from tfhost.compat import install


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--allow-io", is_flag=True, help="Let the models' ops read and write any file.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is the name of a module.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def parse(
    allow_io: bool, is_module: bool, script: str, arguments: tuple[str, ...]
) -> tuple[bool, bool]:
    """Run a Python program, with tfhost in the place of TensorFlow."""
    if not (is_module or os.path.exists(script)):
        raise click.UsageError(f"there is no file {script!r}")
    sys.argv[:] = [script, *arguments]
    return allow_io, is_module


def main() -> None:
    # The program runs outside click, which would take over its exceptions.
    try:
        parsed = parse(prog_name="python -m tfhost.compat", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    if isinstance(parsed, int):
        sys.exit(parsed)
    allow_io, is_module = parsed
    install(allow_io=allow_io)
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
