"""`tfhost fs`: files on any scheme."""

from __future__ import annotations

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

import click

from tfhost.errors import (
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tfhost.fs import schemes, transfer
from tfhost.fs import uri as uris
from tfhost.fs.backend import FileStat
from tfhost.fs.backends import local
from tfhost.fs.failures import IsDirectoryError
from tfhost.fs.glob import fsspec_glob, has_wildcard
from tfhost.fs.router import Router
from tfhost.fs.settings import masked
from tfhost.host import environment_of

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_progress_option = click.option(
    "--progress/--no-progress", default=None, help="Show a progress bar.  [default: on a terminal]"
)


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
            entries = {top: stat}
        else:
            below = transfer.tree(router, top) if recursive else router.backend(top).scan(top)
            parent = top if len(tops) > 1 else ""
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
@_progress_option
@click.pass_obj
def cp(
    router: Router, sources: tuple[str, ...], target: str, recursive: bool, progress: bool | None
) -> None:
    """Copy SOURCES to TARGET, or into it if it is a directory.

    A copy that fails or is interrupted leaves the old file whole.
    """
    found = _expand(router, sources)
    for source in found:
        if not recursive and router.is_directory(source):
            raise IsDirectoryError(f"{source}: is a directory; use -r to copy it")
    _transfer(router, transfer.copy, found, target, progress)


@command.command()
@click.argument("sources", nargs=-1, required=True)
@click.argument("target")
@_progress_option
@click.pass_obj
def mv(router: Router, sources: tuple[str, ...], target: str, progress: bool | None) -> None:
    """Move SOURCES to TARGET, or into it if it is a directory.

    A source is deleted only once its copy is complete.
    """
    _transfer(router, transfer.move, _expand(router, sources), target, progress)


@command.command()
@click.argument("paths", nargs=-1, required=True)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Delete directories and all in them.")
@click.option("-f", "--force", is_flag=True, help="Pass over paths that do not exist.")
@click.pass_obj
def rm(router: Router, paths: tuple[str, ...], recursive: bool, force: bool) -> None:
    """Delete files."""
    for uri in sorted(_expand(router, paths, may_be_empty=force), reverse=True):
        backend = router.backend(uri)
        if local.is_link(uris.trim(uri)):
            backend.delete_file(uris.trim(uri))
        elif not router.is_directory(uri):
            if not force or router.exists(uri):
                backend.delete_file(uri)
        elif not recursive:
            raise IsDirectoryError(f"{uri}: is a directory; use -r to delete it")
        elif uris.basename(uri) in ("", ".", ".."):
            raise FailedPreconditionError(f"{uri}: refusing to delete a root, '.' or '..'")
        else:
            backend.delete_recursively(uri)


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
        fields = {"path": uri, "type": kind, "size": found.size, "modified": _time(found)}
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
    for uri in fsspec_glob(router.backend(pattern), pattern):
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
        _print(json.dumps([row._asdict() for row in rows], indent=2, default=str))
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


def _expand(router: Router, paths: tuple[str, ...], *, may_be_empty: bool = False) -> list[str]:
    """Patterns as their matches. A name that exists is never a pattern, and neither is a query."""
    found = []
    for uri in paths:
        if not uri:
            raise InvalidArgumentError("a path is empty")
        if not has_wildcard(uri) or uris.parse(uri)[0] in ("http", "https") or router.exists(uri):
            found.append(uri)
        elif (matches := fsspec_glob(router.backend(uri), uri)) or may_be_empty:
            found += matches
        else:
            raise NotFoundError(f"{uri}: nothing matches")
    return list(dict.fromkeys(found))


def _transfer(
    router: Router,
    operation: Callable[[Router, str, str, transfer.Progress], None],
    sources: list[str],
    target: str,
    progress: bool | None,
) -> None:
    # Asking a directory's size is a walk, so it is not done for a bar that nobody sees.
    shown = sys.stderr.isatty() if progress is None else progress
    if target.endswith("/") and all(map(router.exists, sources)):
        router.make_dirs(target)
    pairs = zip(sources, transfer.destinations(router, sources, target), strict=True)
    with _tidy_on_termination(), _progress_bar(router, sources, shown) as advance:
        for source, destination in pairs:
            operation(router, source, destination, advance)


@contextmanager
def _progress_bar(router: Router, sources: list[str], shown: bool) -> Iterator[transfer.Progress]:
    if not shown:
        yield transfer.no_progress
        return
    from tqdm import tqdm

    total = _total_size(router, sources)
    with tqdm(total=total, unit="B", unit_scale=True, unit_divisor=1024) as bar:
        yield bar.update
        bar.update(max(total - bar.n, 0))


def _total_size(router: Router, sources: list[str]) -> int:
    """Zero if a store cannot say, for which the bar just counts."""
    total = 0
    for source in sources:
        try:
            top = router.stat(source)
        except UnimplementedError:
            return 0
        entries = transfer.tree(router, source).values() if top.is_directory else [top]
        total += sum(max(entry.size, 0) for entry in entries if not entry.is_directory)
    return total


@contextmanager
def _tidy_on_termination() -> Iterator[None]:
    """Turns SIGTERM into an exception, so that the temporary file is deleted."""
    previous = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _time(stat: FileStat) -> str | None:
    if stat.mtime_ns <= 0:
        return None
    return datetime.fromtimestamp(stat.mtime_ns // 10**9, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _print(line: str) -> None:
    # As bytes, since a name need not be UTF-8.
    click.echo(os.fsencode(line))
