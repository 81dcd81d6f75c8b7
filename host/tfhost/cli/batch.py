"""`tfhost batch`."""

from __future__ import annotations

import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import click
from tqdm import tqdm

from tfhost.cli.options import checkpoint_option, initialize_option, model_options, passes_option
from tfhost.cluster import batch, clients
from tfhost.errors import redacted
from tfhost.host import Host, environment_of
from tfhost.terminal import printable

_SECONDS_TO_CONNECT = 30


@click.command("batch")
@click.argument("model")
@click.option("--inputs", "pattern", required=True, metavar="GLOB", help="The input files.")
@click.option("-o", "--output", required=True, metavar="DIR", help="Gets an .npz for each input.")
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Start local workers.")
@click.option("--scheduler", metavar="ADDRESS", help="Use an existing Dask cluster.")
@click.option(
    "--progress/--no-progress", default=None, help="Show a progress bar.  [default: on a terminal]"
)
@checkpoint_option
@initialize_option
@passes_option
@model_options
@click.pass_obj
def command(
    host: Host,
    /,
    model: str,
    pattern: str,
    output: str,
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
    )
    sources = batch.find_inputs(files, pattern, job)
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
    click.echo(f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed")
    if counts["failed"]:
        sys.exit(1)


def _follow(outcomes: Iterable[batch.Outcome], total: int, show_bar: bool) -> Counter[str]:
    counts: Counter[str] = Counter()
    for outcome in tqdm(outcomes, total=total, unit="file", disable=not show_bar):
        counts[outcome.status] += 1
        if outcome.error:
            line = f"error: {redacted(outcome.source)}: {outcome.error}"
            tqdm.write(printable(line), file=sys.stderr)
    return counts
