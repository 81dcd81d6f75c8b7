"""How long a plugin in a child process may take."""

from __future__ import annotations

import os
from typing import NamedTuple

from tfhost.errors import InvalidArgumentError


class TimeLimit(NamedTuple):
    variable: str
    default: float

    @property
    def seconds(self) -> float:
        text = os.environ.get(self.variable) or str(self.default)
        try:
            if float(text) > 0:
                return float(text)
        except ValueError:
            pass
        raise InvalidArgumentError(f"{self.variable} is {text!r}, not a positive number of seconds")


LOAD_LIMIT = TimeLimit("TFHOST_LOAD_TIMEOUT", 15)
CALL_LIMIT = TimeLimit("TFHOST_CALL_TIMEOUT", 60)
