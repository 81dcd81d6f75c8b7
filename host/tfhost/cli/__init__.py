"""The `tfhost` command. Each subcommand is the `command` of a module here, loaded on use."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
import warnings
from typing import Any

import click

from tfhost.collector import collector_paused
from tfhost.errors import Error, TfhostWarning
from tfhost.host import Host
from tfhost.terminal import printable_text

_COMMANDS = ("plugins", "fs", "inspect", "optimize", "diff", "run", "batch", "serve")
_PATH_METAVARS = ("DIR", "FILE", "GLOB", "MODEL", "OUT", "PREFIX", "URI")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with collector_paused():
            command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        # The modules live until the exit, so no collection need search them, that one included.
        gc.freeze()
        _complete_paths(command)
        return command


class _PathOrUri(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> Any:
        return click.Path().shell_complete(ctx, param, incomplete)


def _complete_paths(command: click.Command) -> None:
    """Every argument that is plain text is a path or a URI, and so are the options shown so."""
    for parameter in command.params:
        is_path = isinstance(parameter, click.Argument) or parameter.metavar in _PATH_METAVARS
        if is_path and parameter.type is click.STRING:
            parameter.type = _PathOrUri()
    for subcommand in getattr(command, "commands", {}).values():
        _complete_paths(subcommand)


def _scheme_choices(_: click.Context, __: click.Parameter, given: list[str]) -> dict[str, str]:
    choices = {}
    for text in given:
        scheme, _equals, choice = text.partition("=")
        if choice not in ("plugin", "fsspec"):
            raise click.BadParameter(f"{text!r} is not SCHEME=plugin or SCHEME=fsspec")
        choices[scheme] = choice
    return choices


def _scheme_options(
    _: click.Context, __: click.Parameter, given: list[str]
) -> dict[str, dict[str, str]]:
    options: dict[str, dict[str, str]] = {}
    for text in given:
        target, equals, value = text.partition("=")
        scheme, _dot, key = target.partition(".")
        if not (scheme and key and equals):
            raise click.BadParameter(f"{text!r} is not SCHEME.KEY=VALUE")
        options.setdefault(scheme, {})[key] = value
    return options


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tfhost")
@click.option(
    "--plugin-dir",
    "plugin_dirs",
    multiple=True,
    type=_PathOrUri(),
    metavar="DIR",
    help="Search this directory for plugins before the default places.",
)
@click.option("--isolate", is_flag=True, help="Run plugins in a worker process.")
@click.option("--trace", is_flag=True, help="Print every plugin call.")
@click.option(
    "--fs",
    "fs_choices",
    multiple=True,
    metavar="SCHEME=plugin|fsspec",
    callback=_scheme_choices,
    help="Choose what serves a scheme.",
)
@click.option(
    "--fs-option",
    "fs_options",
    multiple=True,
    metavar="SCHEME.KEY=VALUE",
    callback=_scheme_options,
    help="Set an option of a scheme's filesystem.",
)
@click.pass_context
def tfhost(context: click.Context, /, **settings: Any) -> None:
    """Run TensorFlow's C plugins and TensorFlow's graphs without TensorFlow."""
    context.obj = Host(**settings)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"warning: {printable_text(message)}", err=True)


def _terminate(number: int, _frame: object) -> None:
    """Unwinds as Ctrl-C does, which deletes temporary files. A second signal kills at once."""
    signal.signal(number, signal.SIG_DFL)
    sys.exit(128 + number)


def main() -> None:
    warnings.showwarning = _show_warning
    warnings.simplefilter("default", TfhostWarning)
    signal.signal(signal.SIGTERM, _terminate)
    try:
        tfhost(prog_name="tfhost")
    except BrokenPipeError:
        # Python would report the same error again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (Error, OSError, MemoryError) as error:
        click.echo(f"error: {printable_text(error) or 'out of memory'}", err=True)
        sys.exit(1)
