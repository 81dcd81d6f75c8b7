"""`tfhost plugins`: what a host has found, and tools for those who write plugins."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

import click

from tfhost.abi import installed
from tfhost.cli.options import comma_separated, tags_option
from tfhost.errors import PluginError
from tfhost.host import Host, environment_of
from tfhost.plugins import scaffold
from tfhost.plugins.discovery import listing


@click.group("plugins")
def command() -> None:
    """List, create and check plugins."""


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_obj
def list_libraries(host: Host, as_json: bool) -> None:
    """Show each library, what it registers, or why it was refused."""
    entries = listing.entries(environment_of(host).plugins.libraries())
    if as_json:
        click.echo(json.dumps(entries, indent=2))
        return
    for entry in entries:
        click.echo(f"{entry['state']:8} {click.format_filename(entry['path'])}")
        for line in listing.describe(entry):
            click.echo(f"{'':8} {click.format_filename(line)}")


@command.command("new")
@click.argument("kind", type=click.Choice(scaffold.KINDS))
@click.argument("name", type=click.Path(path_type=Path))
@click.option(
    "--language",
    type=click.Choice(list(scaffold.LANGUAGES)),
    default="c",
    help="With c++, a graph plugin is a fusion with its kernel.",
)
def new(kind: str, name: Path, language: str) -> None:
    """Write a working CMake project into the new directory NAME."""
    scaffold.write_project(kind, name, language)
    click.echo(f"Wrote {name}. To build and check it:")
    click.echo(f"  cmake -S {name} -B {name}/build && cmake --build {name}/build")
    click.echo(f"  tfhost plugins check {name}/build/lib{name.name}.so")


@command.command("check")
@click.argument("library", type=click.Path())
@click.option("--root", metavar="URI", help="Check this filesystem, in a new directory under URI.")
@click.option("--model", metavar="MODEL", help="Check a pass and its kernels on this model too.")
@click.option("--inputs", metavar="FILE", help="An .npz or JSON file of the model's inputs.")
@click.option("--outputs", metavar="A,B", callback=comma_separated, help="The tensors to compute.")
@click.option("--signature", metavar="NAME", help="A SavedModel's signature.")
@tags_option
@click.option("--rule", "rules", multiple=True, metavar="NAME", help="Run only this rule.")
@click.option("--in-process", is_flag=True, help="Use no worker, as a debugger prefers.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_obj
def check(
    host: Host,
    /,
    library: str,
    root: str | None,
    model: str | None,
    rules: tuple[str, ...],
    in_process: bool,
    as_json: bool,
    **model_options: Any,
) -> None:
    """Run the conformance suite on LIBRARY. Exits with 1 if any rule fails."""
    from tfhost.conformance.runner import Checker
    from tfhost.conformance.subject import UserModel

    if model is None and (given := [name for name, value in model_options.items() if value]):
        raise click.UsageError(f"--{given[0]} needs --model")
    checker = Checker(
        library,
        root=root,
        model=None if model is None else UserModel(model, **model_options),
        environment=environment_of(host),
        in_process=in_process,
    )
    layout = checker.layout()
    if layout and not as_json:
        click.echo(f"table layout: {layout}")
        if len(checker.library.provides["filesystem"]) > 1:
            click.echo(f"scheme: {checker.scheme}:// (--root chooses among the plugin's schemes)")
    outcomes = []
    for outcome in checker.run(rules):
        outcomes.append(outcome)
        if not as_json:
            detail = outcome.actual or checker.checks[outcome.rule].summary
            if outcome.status == "pass" and outcome.actual:
                detail = f"{checker.checks[outcome.rule].summary}, {outcome.actual}"
            if outcome.status == "fail":
                detail = f"expected {outcome.expected}; actual {outcome.actual}"
            click.echo(f"{outcome.status:11} {outcome.rule}: {click.format_filename(detail)}")

    if as_json:
        report = {"library": library, "scheme": checker.scheme, "layout": layout}
        results = [outcome._asdict() for outcome in outcomes]
        click.echo(json.dumps(report | {"rules": results}, indent=2))
    else:
        counts = Counter(outcome.status for outcome in outcomes)
        total = f"{len(outcomes)} rule{'s' * (len(outcomes) != 1)}"
        click.echo(f"{total}: " + ", ".join(f"{n} {status}" for status, n in counts.items()))
    if not rules and all(each.status == "unsupported" for each in outcomes if each.rule != "exit"):
        click.echo("warning: no rule could check what this plugin does", err=True)
    if failed := [outcome.rule for outcome in outcomes if outcome.status == "fail"]:
        raise PluginError(f"{library} breaks {len(failed)} of {len(outcomes)} rules")


@command.command("cmake-dir")
def cmake_dir() -> None:
    """Print the directory of tfhost's CMake package, for -Dtfhost_DIR."""
    click.echo(installed.CMAKE_DIR)
