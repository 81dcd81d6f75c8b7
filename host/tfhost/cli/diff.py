"""`tfhost diff`."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Iterator, Sequence

import click

from tfhost.cli.options import tags_option
from tfhost.environment import Environment
from tfhost.fs import uri as uris
from tfhost.fs.router import Router
from tfhost.graph.checkpoint import Checkpoint
from tfhost.graph.diff import Change, Side, compare
from tfhost.graph.formats import make_parent
from tfhost.graph.locate import WeightsOnlyError
from tfhost.graph.model import ModelDef, Origin
from tfhost.graph.overwrites import check_outputs
from tfhost.graph.structure import Graph
from tfhost.host import Host, environment_of
from tfhost.optimize.report.page import count_changes, render_diff
from tfhost.terminal import printable

_MARKS = {"added": "+", "removed": "-", "changed": "~"}


@click.command("diff")
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@click.option("--report", metavar="FILE", help="Write an HTML page that draws the differences.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if the models differ.")
@tags_option
@click.pass_obj
def command(
    host: Host,
    first: str,
    second: str,
    report: str | None,
    as_json: bool,
    exit_code: bool,
    tags: list[str] | None,
) -> None:
    """Show the nodes, edges, attributes and weights that differ between two models."""
    environment = environment_of(host)
    files = environment.router
    sides = [_read(environment, uri, tags, report) for uri in (first, second)]
    changes = compare(*sides)
    if report:
        page = render_diff(changes, sides[0].graph, sides[1].graph, f"{first} and {second}")
        make_parent(files, report)
        with files.replacing_file(report) as stream:
            stream.write(page.encode(errors="replace"))
    if as_json:
        click.echo(json.dumps([change._asdict() for change in changes], indent=2))
    else:
        click.echo("\n".join(map(printable, _lines(changes))))
    if changes and exit_code:
        sys.exit(1)


def _read(environment: Environment, uri: str, tags: list[str] | None, report: str | None) -> Side:
    try:
        model = environment.read_model(uri, tags)
    except WeightsOnlyError:
        checkpoint = environment.read_checkpoint(uri)
        model = ModelDef(Graph(), origin=Origin(checkpoint.prefix, checkpoint=checkpoint.prefix))
        side = Side(None, checkpoint)
    else:
        files = environment.router
        assets = {
            uris.basename(x): _digest(files, x) for x in model.assets.values() if files.exists(x)
        }
        weights = Checkpoint(files, model.restore.prefix) if model.restore else None
        side = Side(model, weights, assets)
    check_outputs(environment.router, model, {"--report": report})
    return side


def _digest(files: Router, uri: str) -> str:
    with files.open(uri, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _lines(changes: Sequence[Change]) -> Iterator[str]:
    for kind, subject, name, details in changes:
        heading = f"{_MARKS[kind]} {subject} {name}"
        if kind == "changed":
            yield heading
            yield from (f"    {detail}" for detail in details)
        else:
            yield ": ".join([heading, *details])
    yield count_changes(changes)
