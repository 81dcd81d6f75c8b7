"""What a model takes from each row, and which of a file's columns hold it."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfhost.cluster.records.blocks import Options
from tfhost.errors import InvalidArgumentError
from tfhost.execute.inputs import SignatureInputs
from tfhost.graph import dtypes
from tfhost.graph.dtypes import DType
from tfhost.graph.tensors import Shape
from tfhost.graph.traversal import suggestions

_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Field:
    """An input, or a feature of the tf.Examples that an input takes."""

    name: str
    dtype: DType
    # In one row.
    shape: Shape
    is_required: bool
    feature_of: str | None = None
    is_sequence: bool = False

    def __str__(self) -> str:
        return f"{'feature' if self.feature_of else 'input'} {self.name!r}"


class Fields:
    def __init__(self, inputs: SignatureInputs, options: Options) -> None:
        self.inputs, self.options = inputs, options
        self._direct = {
            key: Field(
                key,
                info.dtype or dtypes.float32,
                info.shape and info.shape[1:],
                key not in inputs.defaults,
            )
            for key, info in inputs.items()
        }
        self._features = {
            key: [
                Field(name, each.dtype, each.shape, each.is_required, key, each.is_sequence)
                for name, each in features.items()
            ]
            for key, features in inputs.features.items()
        }
        self.names = [*inputs, *(each.name for group in self._features.values() for each in group)]
        for name in options.columns:
            if name not in self.names:
                hint = suggestions(name, self.names)
                raise InvalidArgumentError(f"the model has no input or feature {name!r}{hint}")

    def score(self, cells: Iterable[str]) -> int:
        """How many of these cells name something that is wanted, were they a header."""
        given = [name for names in self.options.columns.values() for name in names]
        wanted = set(map(_plain, [*self.names, *self.options.keep, *given]))
        found = {
            _plain(cell)
            for cell in cells
            if _plain(cell) in wanted or any(fnmatch.fnmatchcase(cell.strip(), p) for p in given)
        }
        return len(found)

    def match(self, header: Sequence[str]) -> dict[Field, list[int]]:
        """The positions of each field's columns, which may be none."""
        matched: dict[Field, list[int]] = {}
        for key, direct in self._direct.items():
            features = {each: self._find(each.name, header) for each in self._features.get(key, ())}
            own = self._find(key, header)
            # A column with the input's own name holds records that are serialized already.
            is_packed = features and (any(features.values()) or not own)
            matched |= features if is_packed else {direct: own}
        return matched

    def check(self, header: Sequence[str]) -> None:
        """Raises unless a file with just these columns can be scored."""
        matched = self.match(header)
        missing = [each for each, found in matched.items() if each.is_required and not found]
        if missing or not any(matched.values()):
            names = [each.name for each in missing or matched]
            raise InvalidArgumentError(
                f"it has no column for {listed(names)}; its columns are {listed(header)}. "
                f"To use other columns, give --column {names[0] if names else 'NAME'}=A,B"
            )
        for name in self.options.keep:
            if find_column(name, header) is None:
                raise InvalidArgumentError(
                    f"it has no column {name!r} to keep; its columns are {listed(header)}"
                )

    def _find(self, name: str, header: Sequence[str]) -> list[int]:
        found = []
        for pattern in self.options.columns.get(name, [name]):
            if (position := find_column(pattern, header)) is not None:
                found.append(position)
                continue
            matches = [i for i, h in enumerate(header) if fnmatch.fnmatchcase(h.strip(), pattern)]
            if not matches or name not in self.options.columns:
                return []
            found += matches
        return found


def find_column(name: str, header: Sequence[str]) -> int | None:
    """By its exact name, or else in any letter case and with spaces for underscores."""
    found = [i for i, each in enumerate(header) if each == name]
    found = found or [i for i, each in enumerate(header) if _plain(each) == _plain(name)]
    if len(found) > 1:
        raise InvalidArgumentError(
            f"the columns {listed([header[i] for i in found])} all match {name!r}"
        )
    return found[0] if found else None


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:_NAMES_SHOWN]) or "none"
    return shown + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()
