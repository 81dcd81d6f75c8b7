"""The plugin under test, with the user's settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tfhost.environment import Environment, PluginConfig
from tfhost.plugins import Library

if TYPE_CHECKING:
    from tfhost.conformance.fs.store import Store
    from tfhost.conformance.graph.trials import PassTrials
    from tfhost.conformance.kernel.cases import Case


class UserModel(NamedTuple):
    """A model to check on, with the flags of `tfhost run`."""

    uri: str
    inputs: str | None = None
    outputs: list[str] | None = None
    signature: str | None = None
    tags: list[str] | None = None


@dataclass
class Subject:
    """The fields travel to the plugin's process, where the rest is made on first use."""

    library: Library
    directories: tuple[str, ...]
    fs_choices: Mapping[str, str]
    fs_options: Mapping[str, Mapping[str, object]]
    model: UserModel | None
    scheme: str | None
    # Where a filesystem is checked, and whether the user chose that.
    root: str
    root_is_given: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return Subject, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def environment(self) -> Environment:
        config = PluginConfig(self.directories, (self.library.path,))
        environment = Environment(config, self.fs_choices, self.fs_options)
        environment.plugins.registrations("kernel")  # A graph is read with their ops known.
        return environment

    @cached_property
    def store(self) -> Store:
        from tfhost.conformance.fs.store import Store
        from tfhost.fs.settings import Settings

        assert self.scheme is not None
        options = Settings.gather({}, self.fs_options).store_options(self.scheme or "file")
        return Store(self.library, self.scheme, options, self.root, self.root_is_given)

    @cached_property
    def pass_trials(self) -> PassTrials:
        from tfhost.conformance.graph.trials import PassTrials

        return PassTrials(self)

    @cached_property
    def kernel_cases(self) -> list[Case]:
        from tfhost.conformance.kernel.cases import all_cases

        return all_cases(self)
