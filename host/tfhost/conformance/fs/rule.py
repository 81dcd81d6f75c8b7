"""What a filesystem rule is."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import NamedTuple

from tfhost.conformance.fs.sandbox import Sandbox

Check = Callable[[Sandbox], None]

DATA = random.Random(0).randbytes(300_000)


class Rule(NamedTuple):
    summary: str
    needs: frozenset[str]
    run: Check


class Rules(dict[str, Rule]):
    def add(self, summary: str, needs: str = "") -> Callable[[Check], Check]:
        """Adds a function under its own name. `needs` names methods of `Backend`."""

        def add(run: Check) -> Check:
            self[run.__name__.replace("_", "-")] = Rule(summary, frozenset(needs.split()), run)
            return run

        return add
