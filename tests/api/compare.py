"""The snapshot's format, and the rules that tell an addition from a break.

A surface is a dict from a name to its description, and is stored a line each, as `NAME: TEXT`.
A description must stay the same, with these exceptions:

| Description | May become |
|---|---|
| `(x, y=1)` | a signature that takes every call that this one took, with the same meaning |
| `at least 24` | a larger number |
| `required ...` | optional. A new name like this breaks the users of whatever it belongs to |
"""

import ast
import re
from typing import NamedTuple


def parse(text):
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    return dict(line.partition(": ")[::2] for line in lines)


def render(sections):
    lines = []
    for title, surface in sections.items():
        lines += ["", f"# {title}"]
        lines += [f"{name}: {text}" if text else name for name, text in surface.items()]
    return "\n".join(lines) + "\n"


def breaks(released, current):
    """A sentence for each difference that could break a user of `released`."""
    found = []
    for name, old in released.items():
        if name not in current:
            found.append(f"{name} is gone")
        elif not _is_compatible(old, current[name]):
            found.append(f"{name} was `{old}` and is now `{current[name]}`")
    for name, new in current.items():
        owner = re.sub(r"[ .][^ .]*$", "", name)
        if name not in released and owner in released and new.startswith("required"):
            found.append(f"{name} is new, and has no default")
    return found


def _is_compatible(old, new):
    if old == new:
        return True
    if old.startswith("required "):
        relaxed = new.removeprefix("required ").partition(" = ")[0]
        return _is_compatible(old.removeprefix("required "), relaxed)
    if old.startswith("(") and new.startswith("("):
        return _takes_same_calls(_Signature.parse(old), _Signature.parse(new))
    if old.startswith("at least ") and new.startswith("at least "):
        return int(new.split()[2]) >= int(old.split()[2])
    return False


class _Parameter(NamedTuple):
    name: str
    default: str | None


class _Signature(NamedTuple):
    positional: list[_Parameter]
    by_keyword: dict[str, _Parameter]
    has_args: bool
    has_kwargs: bool

    @classmethod
    def parse(cls, text):
        args = ast.parse(f"def f{text}: pass").body[0].args
        ordered = args.posonlyargs + args.args
        defaults = [None] * (len(ordered) - len(args.defaults)) + args.defaults + args.kw_defaults
        every = [
            _Parameter(arg.arg, default and ast.unparse(default))
            for arg, default in zip(ordered + args.kwonlyargs, defaults, strict=True)
        ]
        by_keyword = {each.name: each for each in every[len(args.posonlyargs) :]}
        return cls(every[: len(ordered)], by_keyword, bool(args.vararg), bool(args.kwarg))


def _takes_same_calls(old, new):
    if old.has_args > new.has_args or old.has_kwargs > new.has_kwargs:
        return False
    added = len(new.positional) - len(old.positional)
    if added < 0 or (added and old.has_args):
        return False
    successors = dict(zip(old.positional, new.positional, strict=False))
    for name, parameter in old.by_keyword.items():
        by_name = new.by_keyword.get(name)
        if by_name is None or successors.setdefault(parameter, by_name) != by_name:
            return False
    if any(was.default not in (None, now.default) for was, now in successors.items()):
        return False
    fresh = {*new.positional, *new.by_keyword.values()} - set(successors.values())
    return all(parameter.default is not None for parameter in fresh)
