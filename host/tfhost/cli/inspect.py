"""`tfhost inspect`."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import click

from tfhost.cli.options import checkpoint_option, tags_option
from tfhost.execute.summary import summarize, summarize_checkpoint
from tfhost.graph.locate import WeightsOnlyError
from tfhost.graph.tensors import format_shape
from tfhost.host import Host, environment_of
from tfhost.ops.core.registry import advice_for
from tfhost.terminal import printable

_MAX_TENSORS_SHOWN = 20


@click.command("inspect")
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@tags_option
@checkpoint_option
@click.pass_obj
def command(
    host: Host, model: str, as_json: bool, tags: list[str] | None, checkpoint: str | None
) -> None:
    """Show a model's signatures, inputs, outputs and ops, or a bare checkpoint's tensors."""
    environment = environment_of(host)
    try:
        summary = summarize(environment.read_model(model, tags, checkpoint), environment.can_run)
        lines = _lines(summary)
    except WeightsOnlyError:
        summary = summarize_checkpoint(environment.read_checkpoint(model))
        lines = _checkpoint_lines(summary)
    click.echo(json.dumps(summary, indent=2) if as_json else "\n".join(map(printable, lines)))


def _checkpoint_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    tensors = summary["tensors"]
    yield (
        f"A checkpoint with no graph: {len(tensors):,} tensors, "
        f"{summary['parameter_bytes']:,} bytes of parameters"
    )
    yield ""
    width = min(max(map(len, tensors), default=0), 70)
    for name, tensor in tensors.items():
        yield f"  {name:{width}}  {tensor['dtype']} {format_shape(tensor['shape'])}"


def _lines(summary: Mapping[str, Any]) -> Iterator[str]:
    tags = f", tags {','.join(summary['tags'])}" if summary["tags"] else ""
    yield (
        f"{summary['nodes']:,} nodes, {summary['functions']:,} functions, "
        f"{summary['parameter_bytes']:,} bytes of parameters, producer {summary['producer']}{tags}"
    )
    if summary["checkpoint"]:
        yield f"Variables from {summary['checkpoint']}"
    for name, signature in summary["signatures"].items():
        yield ""
        yield f"Signature {name}"
        yield from _interface(signature)
    for name, function in summary["traced_functions"].items():
        fixed = ", ".join(f"{key}={value}" for key, value in function["fixed"].items())
        yield ""
        yield f"Function {name}{f', with {fixed}' if fixed else ''}"
        yield from _interface(function)
    if not (summary["signatures"] or summary["traced_functions"]):
        yield ""
        yield "Likely inputs and outputs"
        yield from _interface(summary)
    yield ""
    yield "Ops"
    yield from _wrapped([f"{op}\N{NO-BREAK SPACE}{count}" for op, count in summary["ops"].items()])
    if summary["unsupported_ops"]:
        yield ""
        yield "Ops that this host cannot run"
        yield from _wrapped(summary["unsupported_ops"])
        for advice in advice_for(summary["unsupported_ops"]).split("; ")[1:]:
            yield f"  {advice}"


def _interface(interface: Mapping[str, Any]) -> Iterator[str]:
    width = max(map(len, [*interface["inputs"], *interface["outputs"]]), default=0)
    for role in ("input", "output"):
        tensors = list(interface[f"{role}s"].items())
        for name, tensor in tensors[:_MAX_TENSORS_SHOWN]:
            dtype, shape = tensor["dtype"] or "?", format_shape(tensor["shape"])
            yield f"  {role:6}  {name:{min(width, 50)}}  {dtype} {shape}"
            yield from _features(tensor.get("features", {}))
        if len(tensors) > _MAX_TENSORS_SHOWN:
            yield f"  and {len(tensors) - _MAX_TENSORS_SHOWN} more {role}s, which --json lists"


def _features(features: Mapping[str, Any]) -> Iterator[str]:
    width = min(max(map(len, features), default=0), 50)
    for name, feature in features.items():
        steps = " for each step" if feature["sequence"] else ""
        yield (
            f"    feature  {name:{width}}  {feature['dtype']} "
            f"{format_shape(feature['shape'])}{steps}{'' if feature['required'] else ', optional'}"
        )


def _wrapped(items: list[str]) -> list[str]:
    text = textwrap.fill(", ".join(items), 100, initial_indent="  ", subsequent_indent="  ")
    return text.replace("\N{NO-BREAK SPACE}", " ").split("\n")
