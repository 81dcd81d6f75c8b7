"""`tfhost plugins`: what a host has found, and tools for those who write plugins."""

from __future__ import annotations

import json
from pathlib import Path

import click

from tfhost.abi import installed
from tfhost.host import Host
from tfhost.plugins import listing, scaffold


@click.group("plugins")
def command() -> None:
    """List, create and check plugins."""


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_obj
def list_libraries(host: Host, as_json: bool) -> None:
    """Show each library, what it registers, or why it was refused."""
    entries = listing.entries(host._plugins.libraries())
    if as_json:
        click.echo(json.dumps(entries, indent=2))
        return
    for entry in entries:
        click.echo(f"{entry['state']:8} {click.format_filename(entry['path'])}")
        for line in listing.describe(entry):
            click.echo(f"{'':8} {click.format_filename(line)}")


@command.command("new")
@click.argument("kind", type=click.Choice(list(scaffold.TEMPLATES)))
@click.argument("name", type=click.Path(path_type=Path))
def new(kind: str, name: Path) -> None:
    """Write a working CMake project into the new directory NAME."""
    scaffold.write_project(kind, name)
    click.echo(f"Wrote {name}. To build and check it:")
    click.echo(f"  cmake -S {name} -B {name}/build && cmake --build {name}/build")
    click.echo(f"  tfhost plugins check {name}/build/lib{name.name}.so")


@command.command("cmake-dir")
def cmake_dir() -> None:
    """Print the directory of tfhost's CMake package, for -Dtfhost_DIR."""
    click.echo(installed.CMAKE_DIR)
