"""`tfhost run`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import click
import numpy as np

from tfhost.cli.options import (
    checkpoint_option,
    initialize_option,
    model_options,
    passes_option,
    precision_option,
)
from tfhost.environment import Environment
from tfhost.errors import Error
from tfhost.execute import array_files
from tfhost.execute.input_files import read_inputs
from tfhost.execute.inputs import SignatureInputs, for_any_batch_size
from tfhost.execute.model import Signature
from tfhost.graph import Ref, dtypes
from tfhost.graph.dtypes import Array
from tfhost.graph.formats import make_parent
from tfhost.graph.interface import choose_signature
from tfhost.graph.model import TensorInfo
from tfhost.graph.overwrites import check_outputs
from tfhost.host import Host, environment_of
from tfhost.ops.core.cancellation import run_limits
from tfhost.terminal import printable


def _named_values(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise click.BadParameter(f"{text!r} is not NAME=VALUE or NAME=@FILE")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice")
        values[name] = value
    return values


def _output_file(_: click.Context, __: click.Parameter, uri: str | None) -> str | None:
    if uri is not None and not uri.lower().endswith(array_files.OUTPUT_SUFFIXES):
        raise click.BadParameter(f"{uri!r} must end in .npz or .json")
    return uri


@click.command("run")
@click.argument("model")
@click.option(
    "--inputs", metavar="FILE", help="An .npz or JSON file of inputs, or a Serving request."
)
@click.option(
    "--feed",
    "feeds",
    multiple=True,
    metavar="NAME=VALUE|@FILE",
    callback=_named_values,
    help="One input: a JSON literal, text, an .npy file, or a file's bytes for a string.",
)
@click.option(
    "-o", "--output", metavar="FILE", callback=_output_file, help="Write .npz or .json, not text."
)
@click.option(
    "--profile", metavar="FILE", help="Write a Chrome trace, and show where the time went."
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Stop a run that takes longer.",
)
@click.option(
    "--max-iterations",
    type=click.IntRange(min=0),
    metavar="N",
    help="The most iterations of one loop; 1,000,000 by default.",
)
@checkpoint_option
@initialize_option
@passes_option
@precision_option
@model_options
@click.pass_obj
def command(
    host: Host,
    /,
    model: str,
    inputs: str | None,
    feeds: Mapping[str, str],
    output: str | None,
    profile: str | None,
    timeout: float | None,
    max_iterations: int | None,
    outputs: list[str] | None,
    signature: str | None,
    tags: list[str] | None,
    checkpoint: str | None,
    initialize: bool,
    **session_options: Any,
) -> None:
    """Run a model, and print or save its outputs."""
    environment = environment_of(host)
    definition = environment.read_model(model, tags, checkpoint, initialize)
    if not outputs and definition.origin and definition.origin.objects:
        from tfhost.graph.traces import with_function

        definition = with_function(environment.router, definition, signature)
    sources = [inputs, *(text[1:] for text in feeds.values() if text.startswith("@"))]
    check_outputs(environment.router, definition, {"-o": output, "--profile": profile}, sources)
    given = read_inputs(environment.router, inputs, definition, outputs, signature)
    values = given.values
    chosen = choose_signature(definition, outputs, given.signature, [*values, *feeds])
    if given.is_request:
        graph = for_any_batch_size(definition.graph, [SignatureInputs(definition.graph, chosen)])
        definition = replace(definition, graph=graph)
    call = Signature(environment.open_model(definition, **session_options), chosen)
    for name, text in feeds.items():
        try:
            values[name] = _feed_value(environment, call.inputs, name, text)
        except Error as error:
            raise error.within(f"--feed {name}") from None
    with run_limits(timeout=timeout, max_iterations=max_iterations):
        measured = call.profile(**values) if profile else None
        results = measured.results if measured else call(**values)
    if output:
        array_files.write_arrays(environment.router, output, results)
    for name, result in results.items():
        click.echo(_describe(printable(name), result, with_values=not output))
    if profile and measured:
        make_parent(environment.router, profile)
        with environment.router.replacing_file(profile) as stream:
            stream.write(measured.chrome_trace())
        click.echo(measured)


def _feed_value(environment: Environment, inputs: SignatureInputs, name: str, text: str) -> Any:
    info = inputs.get(name)
    if info is None:
        if not inputs.are_features([name]):
            return text
        (features,) = inputs.features.values()
        info = TensorInfo(Ref(name), features[name].dtype)
    elif text.startswith("{") and name in inputs.features:
        return array_files.parse_json(text)
    if text.startswith("@"):
        return array_files.parse_input(environment.router.read_bytes(text[1:]), info)
    return array_files.parse_literal(text, info)


def _describe(name: str, result: Array, with_values: bool) -> str:
    if not isinstance(result, np.ndarray):
        return f"{name}: a handle"
    heading = f"{name}: {dtypes.from_numpy(result.dtype)} {list(result.shape)}"
    if not with_values:
        return heading
    return f"{heading}\n{np.array2string(result, max_line_width=100, separator=', ')}"
