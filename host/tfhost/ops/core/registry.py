"""The table of ops that have a Python kernel, and how kernels and shape rules are called.

    @op("TopKV2", shape=top_k_shape)
    def top_k(input, k, *, sorted, index_type): ...

Positional parameters are the op's inputs in the order of its signature; one that is a list of
tensors arrives as a list. Keyword-only parameters receive the attributes of the same name (a shape
as a tuple or None), and `ctx` receives the context. One that the op lacks keeps its Python default,
so a kernel can serve several versions of an op. The result is one value for each output of the
signature (a tuple if there are several), with a list for a list output.

A kernel takes arrays, never writes to them, and may return views of them. A shape rule takes
`Static`s in the same way and gives a shape, or a whole `Static`, for each output; dtypes come from
the signature. A rule claims nothing that could be false at run time, and may raise where the
kernel would.
"""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from tfhost.errors import (
    AlreadyExistsError,
    Error,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnimplementedError,
)
from tfhost.graph.attrs import Attrs, ShapeAttr
from tfhost.graph.catalog import declare, find_signature, is_stock_op, library_of, redefine
from tfhost.graph.signature import Arg, OpSignature
from tfhost.graph.spec import parse_signature
from tfhost.graph.structure import Node
from tfhost.graph.tensors import Shape
from tfhost.ops.core.context import KernelContext, Runtime, Value
from tfhost.ops.core.static import Static

F = TypeVar("F", bound=Callable[..., Any])
# Takes a node's inputs and gives its outputs, both flat.
BoundKernel = Callable[..., Sequence[Value]]
# Takes a node and what is known of its inputs, and gives its outputs' shapes, both flat.
NodeRule = Callable[[Node, Sequence[Static]], Sequence[Shape]]


@dataclass(frozen=True, slots=True)
class Op:
    name: str
    kernel: Callable[..., Any]
    shape_rule: Callable[..., Any] | None
    # The kernel only rearranges the elements of its inputs of the output's type, and works on
    # object arrays. Inference runs such kernels on shapes that are known in part.
    moves_data: bool = False
    # The extra that installs what the kernel imports. Without it, the op has no kernel.
    extra: str | None = None


# Nearly every model uses these. The others are imported for the first stock op that they lack.
_COMMON_FAMILIES = ("array", "fused", "math", "nn", "state")
_FAMILIES = (*_COMMON_FAMILIES, "image", "sparse", "text")
# Few models use these, so each is imported only for a missing op that matches its pattern.
_LAZY_FAMILIES = {
    "data": "Dataset|Iterator|MemoryCache",
    "rare": "[Qq]uantiz|Random|^(Batch|CTC|Cudnn|Stateful|TensorArray)"
    "|AdjustContrast|RngSkip|SelfAdjointEig|TruncatedNormal|UnicodeScript",
    "tokenizers": "Tokenize|Offsets|UTF8|^(FastBert|Sentencepiece|TFText>)",
    "xla": "^Xla",
}
_LAZY_PACKAGES = tuple(f"tfhost.ops.{family}." for family in _LAZY_FAMILIES)
_MODULES_OF_EXTRA = {"text": ("flatbuffers", "icu", "sentencepiece"), "xla": ("jaxlib",)}

_ops: dict[str, Op] = {}
# A kernel from `register_op` takes the place of one of these.
_lazy_ops: dict[str, Op] = {}
# The ops from `register_op`, and whether each came with specs.
_user_ops: dict[str, bool] = {}
_declared_rules: dict[str, NodeRule] = {}


def op(
    *names: str, shape: Callable[..., Any], moves_data: bool = False, extra: str | None = None
) -> Callable[[F], F]:
    """Registers the reference kernel of ops whose signatures are in the catalog."""

    def register(kernel: F) -> F:
        is_lazy = getattr(kernel, "__module__", "").startswith(_LAZY_PACKAGES)
        table = _lazy_ops if is_lazy else _ops
        for name in names:
            if name in table:
                raise AlreadyExistsError(f"op {name} already has a kernel")
            table[name] = Op(name, kernel, shape, moves_data, extra)
        return kernel

    return register


def alias(**originals: str) -> None:
    """For a lazy family: gives each of these ops the kernel and the shape rule of another."""
    _load(_FAMILIES)
    for name, original in originals.items():
        _lazy_ops[name] = replace(_ops[original], name=name)


def register_op(
    name: str,
    *,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    attrs: Iterable[str] = (),
    shape: Callable[..., Any] | None = None,
    stateful: bool = False,
) -> Callable[[F], F]:
    """A decorator that makes a NumPy function the kernel of an op, for the life of the process.

    A new op is declared by TensorFlow's spec strings, such as `inputs=["x: T"]`,
    `outputs=["y: T"]` and `attrs=["T: type", "scale: float = 2.0"]`. A stock op needs none.
    The function takes the inputs by position, and any attributes as keyword-only parameters.
    Registering one's own op again replaces it; open sessions may keep the old kernel.
    """

    def register(kernel: F) -> F:
        _load(_FAMILIES)
        has_specs = bool(inputs or outputs or attrs)
        # Running the same definition again, as in a notebook, replaces it.
        if name in _ops and _user_ops.get(name) is not has_specs:
            raise AlreadyExistsError(f"op {name} already has a kernel")
        if has_specs:
            signature = parse_signature(name, inputs, outputs, attrs, is_stateful=stateful)
            # XLA's ops are outside TensorFlow's public API, so users declare them themselves.
            if (name not in _ops or is_stock_op(name)) and not name.startswith("Xla"):
                declare(signature)
        elif known := find_signature(name):
            signature = known
        else:
            raise InvalidArgumentError(f"{name} is not a stock op: give its inputs and outputs")
        _ops[name], _user_ops[name] = Op(name, kernel, shape), has_specs
        redefine(signature)
        return kernel

    return register


def declare_shape_rule(name: str, rule: NodeRule) -> None:
    """Gives inference a rule for an op whose kernel is not in this table, such as a plugin's."""
    _declared_rules.setdefault(name, rule)


def find_declared_rule(name: str) -> NodeRule | None:
    return _declared_rules.get(name)


@cache
def _load(families: tuple[str, ...]) -> None:
    root = os.path.dirname(os.path.dirname(__file__))
    for family in families:
        for file in sorted(os.listdir(os.path.join(root, family))):
            if file.endswith(".py") and not file.startswith("_"):
                importlib.import_module(f"tfhost.ops.{family}.{file[:-3]}")


@cache
def _families_for(name: str) -> tuple[str, ...]:
    return tuple(family for family, pattern in _LAZY_FAMILIES.items() if re.search(pattern, name))


def _find_any(name: str) -> Op | None:
    _load(_COMMON_FAMILIES)
    found = _ops.get(name)
    if found is None and (is_stock_op(name) or library_of(name)):
        _load(_FAMILIES)
        if name not in _ops:
            _load(_families_for(name))
        return _ops.get(name) or _lazy_ops.get(name)
    return found


@cache
def _is_installed(extra: str) -> bool:
    return all(map(importlib.util.find_spec, _MODULES_OF_EXTRA[extra]))


def find_op(name: str) -> Op | None:
    found = _find_any(name)
    return None if found and found.extra and not _is_installed(found.extra) else found


def registered_ops() -> list[Op]:
    """This includes the ops whose extra is not installed."""
    _load((*_FAMILIES, *_LAZY_FAMILIES))
    return [found for _, found in sorted((_lazy_ops | _ops).items())]


def advice_for(missing: Iterable[str]) -> str:
    """The end of a message about ops with no kernel: where each is from, and what supplies it."""
    groups: dict[str, list[str]] = {}
    for name in missing:
        library, found = library_of(name), _find_any(name)
        source = f" from {library}" if library else ""
        if found:
            groups.setdefault(f"{source}, pip install 'tfhost[{found.extra}]'", []).append(name)
        elif library:
            groups.setdefault(f"{source}, TensorFlow and that library are needed", []).append(name)
    return "".join(f"; for {', '.join(names)}{advice}" for advice, names in groups.items())


def bind_kernel(node: Node, runtime: Runtime) -> BoundKernel:
    """Checks the node's attributes once, and returns the function that computes it."""
    found, signature = find_op(node.op), find_signature(node.op)
    if found is None or signature is None:
        raise UnimplementedError(f"there is no kernel for the op {node.op}{advice_for([node.op])}")
    attrs = {**signature.defaults, **node.attrs}
    signature.check_attrs(attrs)
    call = bind(found.kernel, signature, attrs, KernelContext(node, runtime))

    if len(signature.outputs) == 1 and not signature.outputs[0].is_list:

        def run_single(*inputs: Value) -> Sequence[Value]:
            result = call(*inputs)
            return (result if type(result) is np.ndarray else _as_value(result),)

        return run_single

    def run(*inputs: Value) -> Sequence[Value]:
        return [_as_value(result) for result in flatten(signature.outputs, call(*inputs))]

    return run


def _as_value(result: object) -> Value:
    """NumPy turns arrays of rank 0 into scalars; this turns them back."""
    if isinstance(result, bytes):
        return np.array(bytes(result), object)
    return np.asarray(result) if isinstance(result, np.generic) else result


def bind(
    function: Callable[..., Any], signature: OpSignature, attrs: Attrs, context: object
) -> Callable[..., Any]:
    """A kernel or shape rule as a function of the node's flat inputs."""
    keywords = {
        name: context if name == "ctx" else _unwrap(attrs[name])
        for name in _keyword_names(function)
        if name == "ctx" or name in attrs
    }
    call = partial(function, **keywords) if keywords else function
    if not any(arg.is_list for arg in signature.inputs):
        return call
    picks: list[int | slice] = []
    start = 0
    for arg in signature.inputs:
        count = len(arg.dtypes(attrs))
        picks.append(slice(start, start + count) if arg.is_list else start)
        start += count

    def call_grouped(*inputs: Any) -> Any:
        flat = list(inputs)
        return call(*[flat[pick] for pick in picks])

    return call_grouped


@cache
def _keyword_names(function: Callable[..., Any]) -> tuple[str, ...]:
    if isinstance(function, np.ufunc):
        return ()
    parameters = inspect.signature(function).parameters.values()
    return tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)


def _unwrap(value: Any) -> Any:
    if isinstance(value, tuple) and value and isinstance(value[0], ShapeAttr):
        return tuple(item.dims for item in value)
    return value.dims if isinstance(value, ShapeAttr) else value


def flatten(outputs: Sequence[Arg], result: Any) -> list[Any]:
    """What a kernel or rule returned, as one entry for each output tensor."""
    flat: list[Any] = []
    if outputs:
        for arg, item in zip(outputs, (result,) if len(outputs) == 1 else result, strict=True):
            flat.extend(item if arg.is_list else (item,))
    return flat


def kernel_error(node: Node, error: Exception) -> Error:
    """What to raise for an exception from a kernel. NumPy's own mean that an input was invalid."""
    if isinstance(error, MemoryError):
        error = ResourceExhaustedError(str(error) or "out of memory")
    elif not isinstance(error, Error):
        error = InvalidArgumentError(str(error) or type(error).__name__)
    return error.within(str(node))
