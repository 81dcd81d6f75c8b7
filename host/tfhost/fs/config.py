"""Options from configuration files: tfhost's own, and fsspec's."""

from __future__ import annotations

import os
import sys
from typing import Any

from tfhost.errors import InvalidArgumentError

_VARIABLE = "TFHOST_FS_CONFIG"


def file_options() -> dict[str, dict[str, Any]]:
    """A TOML table of options for each scheme. Only a file that was asked for must exist."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    path = os.environ.get(_VARIABLE) or os.path.join(folder, "tfhost", "filesystems.toml")
    if not (os.environ.get(_VARIABLE) or os.path.exists(path)):
        return {}
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            tables = tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidArgumentError(f"cannot read the options in {path}: {reason}") from None
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InvalidArgumentError(f"{path}: {name} must be below a scheme, such as [s3]")
    return tables


def fsspec_options(scheme: str) -> dict[str, Any]:
    """What fsspec's files and variables say. It is imported only if there are any."""
    folder = os.environ.get("FSSPEC_CONFIG_DIR") or os.path.expanduser("~/.config/fsspec")
    has_variables = any(name.startswith("FSSPEC_") for name in os.environ)
    if not ("fsspec" in sys.modules or has_variables or os.path.isdir(folder)):
        return {}
    from fsspec.config import conf

    return dict(conf.get(scheme, {}))
