"""`tfhost optimize`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

import click

from tfhost.cli.options import checkpoint_option, comma_separated, initialize_option, model_options
from tfhost.errors import redacted
from tfhost.execute.input_files import read_inputs
from tfhost.graph.formats import is_graph_file, make_parent
from tfhost.graph.overwrites import check_outputs
from tfhost.graph.tensors import Shape
from tfhost.host import Host, environment_of
from tfhost.optimize.schedule import available_steps
from tfhost.terminal import printable_text


def _cuts(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, Shape]:
    cuts: dict[str, Shape] = {}
    for text in given:
        name, equals, shape = text.partition("=")
        sizes = re.sub(r"^[\[(]|,?[\])]$", "", shape.replace(" ", ""))
        words = re.split("[,x]", sizes) if sizes else []
        is_valid = all(re.fullmatch(r"[0-9]{1,18}|-1|\?|None", word) for word in words)
        if not (name and is_valid) or (equals and not shape):
            raise click.BadParameter(f"{text!r} is not NAME or NAME=SHAPE, such as x=?,224,224,3")
        if name in cuts:
            raise click.BadParameter(f"{name!r} is given twice")
        dims = tuple(int(word) if word.isdigit() else None for word in words)
        cuts[name] = dims if equals else None
    return cuts


def _list_passes(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if not wanted:
        return
    steps = available_steps((), environment_of(context.obj).plugins.passes())
    width = max(len(step.name) for step in steps)
    for step in steps:
        summary = f"Plugin: {step.summary}" if step.kind == "plugin" else step.summary
        click.echo(f"{step.name:<{width}}  {summary}")
    context.exit()


@click.command("optimize")
@click.argument("model")
@click.option(
    "-o",
    "--output",
    required=True,
    metavar="OUT",
    help="A GraphDef if it ends in .pb or .pbtxt, and otherwise a SavedModel directory.",
)
@click.option("--inputs", metavar="FILE", help="An .npz or JSON file of inputs to verify with.")
@click.option(
    "--cut",
    "cuts",
    multiple=True,
    metavar="NAME[=SHAPE]",
    callback=_cuts,
    help="Make a tensor an input, or fix an input's shape, as in x=1,224,224,3.",
)
@click.option(
    "--passes", metavar="A,B", callback=comma_separated, help="Run only these, in this order."
)
@click.option(
    "--list-passes",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_list_passes,
    help="List the passes in their default order, and exit.",
)
@click.option("--weights", type=click.Choice(["float16", "int8"]), help="Store weights smaller.")
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    metavar="T",
    help="The error allowed, as a share of an output's largest magnitude.",
)
@click.option("--no-verify", is_flag=True, help="Do not compare the result with the original.")
@click.option("--report", metavar="FILE", help="Write an HTML report.")
@checkpoint_option
@initialize_option
@model_options
@click.pass_obj
def command(
    host: Host,
    /,
    model: str,
    output: str,
    inputs: str | None,
    cuts: dict[str, Shape],
    passes: list[str] | None,
    weights: str | None,
    tolerance: float | None,
    no_verify: bool,
    report: str | None,
    outputs: list[str] | None,
    signature: str | None,
    tags: list[str] | None,
    checkpoint: str | None,
    initialize: bool,
    allow_io: bool,
    **_: object,
) -> None:
    """Make a model smaller and faster, and check that its results stay the same."""
    environment = environment_of(host)
    files = environment.router
    original = environment.read_model(model, tags, checkpoint, initialize)
    check_outputs(files, original, {"-o": output, "--report": report}, [inputs], in_place="-o")
    values = read_inputs(files, inputs, original, outputs, signature).values
    result = host.optimize(
        original.as_graph(),
        outputs=outputs,
        signature=signature,
        inputs=values if inputs else None,
        cuts=cuts,
        passes=passes,
        weights=weights,
        tolerance=tolerance,
        verify=not no_verify,
        graph_def=is_graph_file(output),
        allow_io=allow_io,
    )
    # A frozen graph's old weights would otherwise stay in memory while the new file is checked.
    del original
    # Neither file is replaced unless both can be written.
    if report:
        make_parent(files, report)
    with files.replacing_file(report) if report else contextlib.nullcontext() as page:
        result.report.warnings.extend(environment.save_model(result.model, output))
        if page:
            page.write(result.report.to_html(f"Optimization of {model}").encode(errors="replace"))
    click.echo(printable_text(result.report))
    size = f" ({files.stat(output).size:,} bytes)" if is_graph_file(output) else ""
    click.echo(redacted(f"wrote {output}{size}" + (f" and {report}" if report else "")))
