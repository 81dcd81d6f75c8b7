"""The flags and helpers that the commands for models share."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import click

from tfhost.environment import PASSES_VARIABLE
from tfhost.errors import TfhostWarning
from tfhost.host import environment_of

F = TypeVar("F", bound=Callable[..., Any])


def comma_separated(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def _not_both(context: click.Context, parameter: click.Parameter, value: Any) -> Any:
    if value and (context.params.get("outputs") or context.params.get("signature")):
        raise click.UsageError("give --outputs or --signature, not both")
    return comma_separated(context, parameter, value) if parameter.name == "outputs" else value


tags_option = click.option(
    "--tags", metavar="A,B", callback=comma_separated, help="Which graph of a SavedModel to use."
)

checkpoint_option = click.option(
    "--checkpoint", metavar="PREFIX", help="Take the variables from this checkpoint."
)
initialize_option = click.option(
    "--initialize",
    is_flag=True,
    help="Give a variable that no checkpoint holds its initial, untrained value.",
)


def _warn_of_unused_passes(context: click.Context, _: click.Parameter, text: str) -> str:
    """TensorFlow applies every pass that it finds, so its users would expect the same."""
    names = {name.strip() for name in text.split(",")}
    if names.isdisjoint({"plugins", "none"}):
        unused = [
            library.path
            for library in environment_of(context.obj).plugins.providing("graph")
            if library.chosen and library.name not in names and "CPU" in library.provides["graph"]
        ]
        if unused:
            message = (
                f"the pass of {', '.join(unused)} is not applied; "
                "give --passes plugins to apply it, or --passes none to run without"
            )
            warnings.warn(message, TfhostWarning, stacklevel=1)
    return text


passes_option = click.option(
    "--passes",
    metavar="plugins|A,B|none",
    default="",
    envvar=PASSES_VARIABLE,
    callback=_warn_of_unused_passes,
    help=f"Passes to apply to the graph as it runs.  [default: ${PASSES_VARIABLE}, or none]",
)

precision_option = click.option(
    "--precision",
    type=click.Choice(["float32", "int8"]),
    default="float32",
    help="With int8, large products use 8-bit integers: faster, and less exact.",
)

_MODEL_OPTIONS = [
    click.option("--outputs", metavar="A,B", callback=_not_both, help="The tensors to compute."),
    click.option(
        "--signature",
        metavar="NAME",
        callback=_not_both,
        help="A signature or a function.",
    ),
    tags_option,
    click.option(
        "--threads", type=click.IntRange(min=1), metavar="N", help="Threads for native kernels."
    ),
    click.option(
        "--no-native", "native", flag_value=False, default=True, help="Use NumPy kernels only."
    ),
    click.option("--allow-io", is_flag=True, help="Let the model's ops read and write any file."),
]


def model_options(command: F) -> F:
    """Adds the parameters `outputs`, `signature`, `tags`, `threads`, `native` and `allow_io`."""
    for option in reversed(_MODEL_OPTIONS):
        command = option(command)
    return command
