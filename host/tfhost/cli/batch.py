"""`tfhost batch`."""

from __future__ import annotations

import dataclasses
import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import click
from tqdm import tqdm

from tfhost.cli.options import (
    checkpoint_option,
    initialize_option,
    model_options,
    passes_option,
    precision_option,
)
from tfhost.cluster import batch, clients
from tfhost.cluster.records.blocks import Options
from tfhost.cluster.records.kinds import named_kind
from tfhost.errors import TfhostWarning, redacted
from tfhost.host import Host, environment_of
from tfhost.terminal import printable

_SECONDS_TO_CONNECT = 30


def _columns(_: click.Context, __: click.Parameter, given: list[str]) -> dict[str, list[str]]:
    columns = {}
    for text in given:
        name, _equals, names = text.partition("=")
        columns[name] = [each.strip() for each in names.split(",") if each.strip()]
        if not (name and columns[name]):
            raise click.BadParameter(f"{text!r} is not NAME=COLUMN or NAME=A,B")
    return columns


def _encoding(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is not a text encoding") from None
    return name


@click.command("batch")
@click.argument("model")
@click.option("--inputs", "pattern", required=True, metavar="GLOB", help="The input files.")
@click.option("-o", "--output", required=True, metavar="DIR", help="Gets a file for each input.")
@click.option(
    "--records", is_flag=True, help="Score each row of CSV, JSON Lines, Parquet or TFRecord files."
)
@click.option(
    "--format",
    type=click.Choice(["jsonl", "parquet"]),
    help=f"How to save the rows' outputs.  [default: {Options.format}]",
)
@click.option("--keep", metavar="A,B", multiple=True, help="Columns to copy to the output.")
@click.option(
    "--column",
    "columns",
    metavar="NAME=A,B",
    multiple=True,
    callback=_columns,
    help="Take an input or a feature from these columns, which may be patterns.",
)
@click.option(
    "--batch-size",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"The most rows in one run.  [default: {Options.batch_size}]",
)
@click.option(
    "--encoding", callback=_encoding, help="Of text files.  [default: UTF-8, or by their BOM]"
)
@click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    help="The decimal mark in CSV files.  [default: what their numbers show]",
)
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Start local workers.")
@click.option("--scheduler", metavar="ADDRESS", help="Use an existing Dask cluster.")
@click.option(
    "--progress/--no-progress", default=None, help="Show a progress bar.  [default: on a terminal]"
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
    pattern: str,
    output: str,
    records: bool,
    workers: int | None,
    scheduler: str | None,
    progress: bool | None,
    outputs: list[str] | None,
    signature: str | None,
    tags: list[str] | None,
    checkpoint: str | None,
    initialize: bool,
    **session_options: Any,
) -> None:
    """Run a model over every file that a glob matches. A rerun skips the finished ones."""
    settings = {each.name: session_options.pop(each.name) for each in dataclasses.fields(Options)}
    names = (name.strip() for text in settings["keep"] for name in text.split(","))
    settings["keep"] = list(dict.fromkeys(filter(None, names)))
    settings = {name: value for name, value in settings.items() if value}
    if settings and not records:
        flag = next(iter(settings)).replace("_", "-").replace("columns", "column")
        raise click.UsageError(f"--{flag} needs --records")
    if workers and scheduler:
        raise click.UsageError("give --workers or --scheduler, not both")
    if workers and not session_options["threads"]:
        session_options["threads"] = max(1, len(os.sched_getaffinity(0)) // workers)
    model, pattern, output = map(batch.absolute, (model, pattern, output))
    files = environment_of(host).router
    job = batch.Job(
        model,
        batch.glob_root(files, pattern),
        output,
        outputs,
        signature,
        tags,
        session_options,
        checkpoint and batch.absolute(checkpoint),
        initialize,
        Options(**settings) if records else None,
    )
    sources = batch.find_inputs(files, pattern, job)
    if not records and (
        table := next((s for s in sources if named_kind(s) not in (None, "json")), None)
    ):
        message = (
            f"{redacted(table)} is taken as one input; to score each of its rows, give --records"
        )
        warnings.warn(message, TfhostWarning, stacklevel=1)
    files.make_dirs(output)

    with ExitStack() as stack:
        outcomes: Iterable[batch.Outcome]
        if workers or scheduler:
            client = stack.enter_context(
                clients.client_for(scheduler, _SECONDS_TO_CONNECT)
                if scheduler
                else clients.local_client(workers or 1)
            )
            from tfhost.cluster.batch_tasks import run_on_cluster

            # Dask logs a traceback for each broken connection; the error that follows says enough.
            logging.disable(logging.ERROR)
            outcomes = run_on_cluster(client, host, job, sources)
        else:
            outcomes = filter(None, map(batch.Runner(host, job).process, sources))
        counts = _follow(
            outcomes, len(sources), sys.stderr.isatty() if progress is None else progress
        )
    batch.remove_abandoned_files(files, job, sources)
    rows = f"; {counts['rows']} rows, {counts['bad rows']} bad" if records else ""
    click.echo(
        f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed{rows}"
    )
    if counts["failed"] or counts["bad rows"]:
        sys.exit(1)


def _follow(outcomes: Iterable[batch.Outcome], total: int, show_bar: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for outcome in tqdm(outcomes, total=total, unit="file", disable=not show_bar):
        counts[outcome.status] += 1
        notes = [("error", outcome.error)] if outcome.error else []
        if tally := outcome.tally:
            counts.update({"rows": tally.rows, "bad rows": tally.bad_rows})
            notes += [("warning", text) for text in tally.warnings]
            notes += [("error", text) for text in tally.errors]
        for kind, text in notes:
            tqdm.write(printable(f"{kind}: {redacted(outcome.source)}: {text}"), file=sys.stderr)
    return counts
