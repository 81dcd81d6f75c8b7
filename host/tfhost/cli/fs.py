"""`tfhost fs`: files on any scheme."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import click

from tfhost.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    PermissionDeniedError,
    redacted,
)
from tfhost.fs import schemes, transfer
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat
from tfhost.fs.backends import local
from tfhost.fs.failures import IsDirectoryError, NotDirectoryError
from tfhost.fs.patterns import expand
from tfhost.fs.router import Router
from tfhost.fs.settings import masked
from tfhost.host import environment_of

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_progress_option = click.option(
    "--progress/--no-progress", default=None, help="Show a progress bar.  [default: on a terminal]"
)
_connections_option = click.option(
    "-j",
    "--connections",
    type=click.IntRange(1, 256),
    default=transfer.CONNECTIONS,
    show_default=True,
    help="Make up to this many requests to a store at once.",
)
_exact_option = click.option(
    "-T",
    "--no-target-directory",
    "exact",
    is_flag=True,
    help="Take TARGET as the new name, even if it is a directory.",
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


@click.group()
@click.pass_context
def command(context: click.Context) -> None:
    """List, read, copy and delete files on any scheme.

    A quoted pattern such as 's3://bucket/*.pb' stands for the paths that it matches.
    """
    context.obj = environment_of(context.obj).router


@command.command("ls")
@click.argument("paths", nargs=-1)
@click.option("-l", "--long", is_flag=True, help="Show sizes and times.")
@click.option("-R", "-r", "--recursive", is_flag=True, help="List everything below.")
@click.pass_obj
def list_paths(router: Router, paths: tuple[str, ...], long: bool, recursive: bool) -> None:
    """List directories. The name of a directory ends in a slash."""
    tops = _expand(router, paths or (".",))
    for top in tops:
        stat = router.stat(top)
        if not stat.is_directory:
            entries = {redacted(top): stat}
        else:
            below = transfer.tree(router, top) if recursive else router.backend(top).scan(top)
            parent = redacted(top) if len(tops) > 1 else ""
            entries = {uris.join(parent, name): below[name] for name in sorted(below)}
            for omitted in below.omitted:
                click.echo(f"warning: {omitted} is not listed, as it is no plain name", err=True)
        for name, stat in entries.items():
            size = "-" if stat.is_directory else stat.size
            details = f"{size:>12}  {_time(stat) or '-':<20}  " if long else ""
            _print(details + name + ("/" if stat.is_directory else ""))


@command.command()
@click.argument("paths", nargs=-1, required=True)
@click.pass_obj
def cat(router: Router, paths: tuple[str, ...]) -> None:
    """Write files to standard output."""
    for uri in _expand(router, paths):
        with router.chunks(uri) as chunks:
            for chunk in chunks:
                sys.stdout.buffer.write(chunk)
                sys.stdout.buffer.flush()


@command.command()
@click.argument("sources", nargs=-1, required=True)
@click.argument("target")
@click.option("-r", "-R", "--recursive", is_flag=True, help="Copy directories too.")
@_exact_option
@_progress_option
@_connections_option
@click.pass_obj
def cp(
    router: Router,
    sources: tuple[str, ...],
    target: str,
    recursive: bool,
    exact: bool,
    progress: bool | None,
    connections: int,
) -> None:
    """Copy SOURCES to TARGET, or into it if it is a directory.

    A copy that fails or is interrupted leaves the old file whole.
    """

    def refuse(task: transfer.Task) -> None:
        raise IsDirectoryError(f"{task.source}: is a directory; use -r to copy it")

    with _job(router, progress, connections) as job:
        pairs = _pairs(job, sources, target, exact)
        transfer.copy_all(job, pairs, on_directory=None if recursive else refuse)


@command.command()
@click.argument("sources", nargs=-1, required=True)
@click.argument("target")
@_exact_option
@_progress_option
@_connections_option
@click.pass_obj
def mv(
    router: Router,
    sources: tuple[str, ...],
    target: str,
    exact: bool,
    progress: bool | None,
    connections: int,
) -> None:
    """Move SOURCES to TARGET, or into it if it is a directory.

    A source is deleted only once its copy is complete.
    """
    with _job(router, progress, connections) as job:
        transfer.move_all(job, _pairs(job, sources, target, exact), "resume")


@command.command()
@click.argument("source")
@click.argument("target")
@click.option("--delete", is_flag=True, help="Delete what TARGET has and SOURCE has not.")
@click.option("-n", "--dry-run", is_flag=True, help="Print the changes, and make none.")
@click.option("-c", "--checksum", is_flag=True, help="Compare contents, and never times.")
@click.option("-v", "--verbose", is_flag=True, help="Print each change.")
@_progress_option
@_connections_option
@click.pass_obj
def sync(
    router: Router,
    source: str,
    target: str,
    delete: bool,
    dry_run: bool,
    checksum: bool,
    verbose: bool,
    progress: bool | None,
    connections: int,
) -> None:
    """Make the directory TARGET like SOURCE, and copy only what differs.

    Run it again to resume. After any failure, nothing more is deleted.
    """
    if not (source and target):
        raise InvalidArgumentError("a path is empty")
    is_listed = verbose or dry_run

    def report(action: str, uri: str) -> None:
        if is_listed:
            _print(f"{action} {redacted(uri)}")

    with _job(router, bool(progress) if is_listed else progress, connections) as job:
        transfer.sync(
            job, source, target, delete=delete, dry_run=dry_run, checksum=checksum, report=report
        )


@command.command()
@click.argument("paths", nargs=-1)
@click.option("-H", "--human-readable", is_flag=True, help="Show sizes such as 1.5 GiB.")
@_json_option
@click.pass_obj
def du(router: Router, paths: tuple[str, ...], human_readable: bool, as_json: bool) -> None:
    """Show the bytes in all the files at or below each path. With --json, their number too."""
    with transfer.Job(router) as job:
        for uri in _found(job, paths or (".",)):
            with job.attempt():
                size, files = transfer.usage(job, uri)
                if as_json:
                    _print(json.dumps({"path": redacted(uri), "size": size, "files": files}))
                else:
                    _print(f"{_binary_size(size) if human_readable else size}\t{redacted(uri)}")


@command.command()
@click.argument("paths", nargs=-1, required=True)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Delete directories and all in them.")
@click.option("-f", "--force", is_flag=True, help="Pass over paths that do not exist.")
@click.pass_obj
def rm(router: Router, paths: tuple[str, ...], recursive: bool, force: bool) -> None:
    """Delete files."""

    def check_directory(uri: str) -> None:
        if not recursive:
            raise IsDirectoryError(f"{uri}: is a directory; use -r to delete it")
        if uris.basename(uri) in ("", ".", ".."):
            raise FailedPreconditionError(f"{uri}: refusing to delete a root, '.' or '..'")

    with transfer.Job(router) as job:
        found = _found(job, paths, may_be_empty=force)
        transfer.remove_all(job, found, check_directory, force=force)


@command.command()
@click.argument("paths", nargs=-1, required=True)
@click.option("-p", "--parents", is_flag=True, help="Make parents too, and accept what exists.")
@click.pass_obj
def mkdir(router: Router, paths: tuple[str, ...], parents: bool) -> None:
    """Make directories."""
    for uri in paths:
        backend = router.backend(uri)
        (backend.recursively_create_dir if parents else backend.create_dir)(uri)


@command.command()
@click.argument("paths", nargs=-1, required=True)
@_json_option
@click.pass_obj
def stat(router: Router, paths: tuple[str, ...], as_json: bool) -> None:
    """Show the type, size and time of paths. With --json, one object a line."""
    for uri in _expand(router, paths):
        found = router.stat(uri)
        kind = "directory" if found.is_directory else "file"
        fields = {"path": redacted(uri), "type": kind, "size": found.size, "modified": _time(found)}
        if as_json:
            _print(json.dumps(fields))
        else:
            for key, value in fields.items():
                _print(f"{key + ':':<10}{'unknown' if value is None else value}")


@command.command()
@click.argument("pattern")
@click.pass_obj
def glob(router: Router, pattern: str) -> None:
    """Print the paths that match PATTERN. `**` spans directories."""
    for uri in router.glob(pattern):
        _print(uri)


@command.command("schemes")
@_json_option
@click.pass_obj
def list_schemes(router: Router, as_json: bool) -> None:
    """Show what serves each scheme, what that shadows, and its options."""
    settings = router.settings
    asked_for = {*settings.choices, *settings.options, *settings.filesystems}
    names = {*router.providers(), *asked_for, *schemes.WELL_KNOWN, "ram", "memory"} - {""}
    rows = [_describe(router, scheme) for scheme in sorted(names)]
    rows = [row for row in rows if row.kind != "none" or row.scheme in asked_for]
    if as_json:
        click.echo(json.dumps([row._asdict() for row in rows], indent=2, default=str))
        return
    width = max(len(row.scheme) for row in rows)
    for row in rows:
        _print(f"{row.scheme:<{width}}  {row.kind:<8}  {row.source or row.problem}")
        notes = [f"shadows {source}" for source in row.shadows]
        notes += [f"{key} = {value}" for key, value in row.options.items()]
        if row.source and row.problem:
            notes.append(f"error: {row.problem}")
        for note in notes:
            _print(" " * (width + 12) + note)


class _SchemeRow(NamedTuple):
    scheme: str
    kind: str
    source: str | None
    shadows: list[str]
    options: dict[str, object]
    problem: str | None


def _describe(router: Router, scheme: str) -> _SchemeRow:
    providers, settings = router.providers(), router.settings
    options = dict(settings.options.get(scheme, {}))
    servers = list(schemes.candidates(scheme, providers, settings))
    if not servers:
        advice = str(schemes.unserved(scheme, providers, settings))
        return _SchemeRow(scheme, "none", None, [], masked(options), advice)
    chosen, *others = servers
    problem = None
    # A fall-back plugin is large, and is not loaded just to be listed.
    if chosen.kind == "plugin" and (options or providers[scheme].rank == "plugin"):
        try:
            options |= router.backend(f"{scheme}://").get_options()
        except Error as error:
            problem = str(error)
    shadows = [server.source for server in others]
    return _SchemeRow(scheme, chosen.kind, chosen.source, shadows, masked(options), problem)


def _expand(router: Router, paths: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(uri for path in paths for uri in expand(router, path)))


def _found(job: transfer.Job, paths: tuple[str, ...], *, may_be_empty: bool = False) -> list[str]:
    """As `_expand`, but the job goes on past a pattern that matches nothing."""
    found = []
    for path in paths:
        with job.attempt():
            found += expand(job.router, path, may_be_empty=may_be_empty)
    return list(dict.fromkeys(found))


def _pairs(
    job: transfer.Job, paths: tuple[str, ...], target: str, exact: bool
) -> list[tuple[str, str]]:
    if not target:
        raise InvalidArgumentError("a path is empty")
    router, sources = job.router, _found(job, paths)
    if exact:
        if len(paths) > 1 or len(sources) > 1:
            raise click.UsageError("-T takes one source")
        return [(source, uris.trim(target)) for source in sources]
    if len(paths) > 1 and not (target.endswith("/") or transfer.is_directory(router, target)):
        raise NotDirectoryError.at(target)
    if target.endswith("/") and any(map(router.exists, sources)):
        with suppress(*[PermissionDeniedError] * router.mount(target).is_object_store):
            router.make_dirs(target)
        local.sync_parents(target)
    return list(zip(sources, transfer.destinations(router, sources, target), strict=True))


@contextmanager
def _job(router: Router, progress: bool | None, connections: int) -> Iterator[transfer.Job]:
    if not (sys.stderr.isatty() if progress is None else progress):
        with transfer.Job(router, transfer.no_progress, connections=connections) as job:
            yield job
        return
    from tqdm import tqdm

    with tqdm(total=0, unit="B", unit_scale=True, unit_divisor=1024) as bar:

        def expect(tasks: Sequence[transfer.Task]) -> None:
            bar.total = (bar.total or 0) + sum(task.entry.size for task in tasks)
            bar.refresh()

        with transfer.Job(router, bar.update, on_found=expect, connections=connections) as job:
            yield job


def _binary_size(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 5)
    return f"{size / 1024**power:.1f} {' KMGTP'[power]}iB" if power else f"{size} B"


def _time(stat: FileStat) -> str | None:
    if stat.mtime_ns <= 0:
        return None
    return datetime.fromtimestamp(stat.mtime_ns // 10**9, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _print(line: str) -> None:
    if sys.stdout.isatty():
        line = _CONTROL_CHARACTER.sub(lambda found: repr(found[0])[1:-1], line)
    # As bytes, since a name need not be UTF-8.
    click.echo(os.fsencode(line))
