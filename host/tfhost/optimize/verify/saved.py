"""Runs a model that was just written, loaded afresh, against what the original gave."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfhost.errors import Error, ResourceExhaustedError, VerificationError
from tfhost.execute.model import Model
from tfhost.graph import Ref
from tfhost.graph.dtypes import Array
from tfhost.graph.model import ModelDef
from tfhost.optimize.verify.comparison import difference


@dataclass(frozen=True)
class Expectation:
    """One run of the original."""

    signature: str
    feeds: Mapping[Ref, Array]
    fetches: Mapping[str, Ref]
    # The value and the tolerance of each output that can be compared.
    results: Mapping[str, tuple[Array, float]]


def check_saved(
    written: ModelDef, expectations: Sequence[Expectation], open_model: Callable[[ModelDef], Model]
) -> None:
    try:
        with reporting_memory():
            model = open_model(written)
            runs = [model.run(list(each.fetches.values()), each.feeds) for each in expectations]
    except OutOfMemoryError:
        raise
    except Error as error:
        raise VerificationError(f"the model as it was written cannot run: {error}") from None
    for expected, values in zip(expectations, runs, strict=True):
        actual = dict(zip(expected.fetches, values, strict=True))
        for key, (wanted, tolerance) in expected.results.items():
            found = difference(actual[key], wanted)
            if found.error > tolerance:
                raise VerificationError(
                    f"the model as it was written gives other results than the original: "
                    f"the output {key!r} {found.description}"
                )


class OutOfMemoryError(ResourceExhaustedError):
    """The machine's fault, and not a pass's."""


@contextlib.contextmanager
def reporting_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, ResourceExhaustedError) as error:
        # Other limits, such as that on a loop's iterations, are reached by a broken graph.
        if isinstance(error, Error) and not re.search("memory|alloc", str(error)):
            raise
        detail = f" ({error})" if str(error) else ""
        raise OutOfMemoryError(
            f"out of memory while verifying{detail}; "
            "give smaller inputs, or pass --no-verify (verify=False in Python)"
        ) from None
