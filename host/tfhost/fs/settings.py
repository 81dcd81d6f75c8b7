"""The user's say in which filesystem serves a scheme, and with what options."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tfhost.errors import InvalidArgumentError, redacted
from tfhost.fs.backend import OptionValue
from tfhost.fs.config import file_options

CHOICES = ("plugin", "fsspec")

# Options that tfhost reads itself, on every scheme.
BLOCK_CACHE = "block_cache"
MAX_RETRIES = "max_retries"
STALL_TIMEOUT = "stall_timeout"
OWN_OPTIONS = (BLOCK_CACHE, MAX_RETRIES, STALL_TIMEOUT)
DEFAULT_RETRIES = 4
DEFAULT_STALL_TIMEOUT = 30.0

_SECRET = re.compile(r"key|secret|passw|token|credential|connection_string|auth|header", re.I)
_ALWAYS_TEXT = re.compile(r"key$|secret|passw|token$|user|name$|_id$|project", re.I)


class Settings(NamedTuple):
    """Plain data, so that it can follow a filesystem into another process."""

    choices: dict[str, str]
    options: dict[str, dict[str, object]]
    filesystems: dict[str, Any]
    cache: dict[str, Any]
    # The schemes whose options are for these settings alone, and not for the process's plugin.
    private: set[str]

    @classmethod
    def gather(
        cls, choices: Mapping[str, str], options: Mapping[str, Mapping[str, object]]
    ) -> Settings:
        """What is given here, over what the environment gives, over the configuration file."""
        settings = cls({}, file_options(), {}, {}, set())
        for word in os.environ.get("TFHOST_FS", "").replace(",", " ").split():
            scheme, _equals, choice = word.partition("=")
            settings.choices[scheme] = _checked_choice(choice, f"TFHOST_FS: {word!r}")
        for scheme, choice in choices.items():
            settings.choices[scheme] = _checked_choice(choice, f"{choice!r} for {scheme}://")
        for scheme, key, value in _environment_options():
            settings.options.setdefault(scheme, {})[key] = value
        for scheme, given in options.items():
            settings.options.setdefault(scheme, {}).update(given)
        for limit in ("max_bytes", "block_size", "max_staleness"):
            variable = f"TFHOST_CACHE_{limit.upper()}"
            if text := os.environ.get(variable):
                settings.cache[limit] = count(variable, text)
        return settings

    def copy(self) -> Settings:
        options = {scheme: dict(each) for scheme, each in self.options.items()}
        return Settings(
            dict(self.choices), options, dict(self.filesystems), dict(self.cache), set(self.private)
        )

    def store_options(self, scheme: str) -> dict[str, object]:
        """A scheme's options, less those that are tfhost's own."""
        options = self.options.get(scheme, {})
        return {key: options[key] for key in options if key not in OWN_OPTIONS}

    def retries(self, scheme: str, default: int = DEFAULT_RETRIES) -> int:
        given = self.options.get(scheme, {}).get(MAX_RETRIES, default)
        return count(f"{scheme}.{MAX_RETRIES}", given)

    def stall_timeout(self, scheme: str) -> float:
        given = self.options.get(scheme, {}).get(STALL_TIMEOUT, DEFAULT_STALL_TIMEOUT)
        with suppress(ValueError):
            if 0 < (seconds := float(str(given))) < 1e6:
                return seconds
        raise InvalidArgumentError(
            f"{scheme}.{STALL_TIMEOUT} must be a number of seconds above 0, not {given!r}"
        )


def _checked_choice(choice: str, place: str) -> str:
    if choice not in CHOICES:
        raise InvalidArgumentError(f"{place}: a scheme is served by 'plugin' or by 'fsspec'")
    return choice


def _environment_options() -> list[tuple[str, str, str]]:
    text = os.environ.get("TFHOST_FS_OPTIONS")
    if not text:
        return []
    import shlex

    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InvalidArgumentError(f"TFHOST_FS_OPTIONS: {error}") from None
    options = []
    for number, word in enumerate(words, 1):
        if not (match := re.fullmatch(r"([^.=]+)\.([^=]+)=(.*)", word, re.DOTALL)):
            # The word itself may be half of a password.
            raise InvalidArgumentError(f"TFHOST_FS_OPTIONS: word {number} is not SCHEME.KEY=VALUE")
        options.append((match[1], match[2], match[3]))
    return options


def decoded(key: str, value: object) -> object:
    """Text from a flag or the environment as the value it spells in JSON, if it spells one."""
    if not isinstance(value, str):
        return value
    if _ALWAYS_TEXT.search(key) and not value.startswith("{"):
        return value
    import json

    try:
        return json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return value


def switch(name: str, value: object) -> bool:
    text = str(value).lower()
    if text not in ("true", "on", "1", "false", "off", "0"):
        raise InvalidArgumentError(f"{name} must be true or false, not {value!r}")
    return text in ("true", "on", "1")


def count(name: str, value: object) -> int:
    if not str(value).isdecimal():
        raise InvalidArgumentError(f"{name} must be a whole number, not {value!r}")
    return int(str(value))


def like(current: OptionValue, name: str, value: Any) -> OptionValue:
    """`value` as the type that a plugin's option has now. In text, commas separate a list."""
    is_list = not isinstance(current, int | float | str)
    sample = current if isinstance(current, int | float | str) else (current or [""])[0]
    if isinstance(value, str):
        items = value.split(",") if is_list else [value]
    else:
        items = list(value) if isinstance(value, list | tuple) else [value]
    try:
        converted: list[Any] = [_scalar_like(sample, item) for item in items]
    except (TypeError, ValueError):
        raise InvalidArgumentError(
            f"{name} takes {type(sample).__name__} values, not {value!r}"
        ) from None
    result: OptionValue = converted if is_list or len(converted) != 1 else converted[0]
    return result


def _scalar_like(sample: int | float | str, item: Any) -> int | float | str:
    if isinstance(sample, int):
        text = str(item).lower()
        return int({"true": "1", "false": "0"}.get(text, text))
    return float(item) if isinstance(sample, float) else str(item)


def masked(options: Mapping[str, object]) -> dict[str, object]:
    """Options fit to print: credentials are hidden, in nested options and in URLs too."""
    return {key: "***" if _SECRET.search(key) else _masked(options[key]) for key in options}


def _masked(value: object) -> object:
    value = decoded("", value) if isinstance(value, str) and value.startswith("{") else value
    if isinstance(value, Mapping):
        return masked(value)
    return redacted(re.sub(r"://[^/@]*@", "://***@", value)) if isinstance(value, str) else value
