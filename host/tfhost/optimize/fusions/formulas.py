"""Spells out ops that have no native kernel as elementwise steps, which then join into chains."""

from __future__ import annotations

import numpy as np

from tfhost.errors import InvalidArgumentError
from tfhost.graph import Ref, dtypes
from tfhost.graph.dtypes import Array
from tfhost.ops.nn.activations import SELU_SCALE, SELU_SCALED_ALPHA
from tfhost.ops.nn.quantization import levels_of, nudged
from tfhost.optimize.fusions.terms import is_float
from tfhost.rewrite import Replacement, Site, constant, op, rule


def _step(site: Site, name: str, *operands: Ref | Array | float) -> Ref:
    refs = [x if isinstance(x, Ref) else site.constant(np.asarray(x, np.float32)) for x in operands]
    return site.emit(name, refs, T=dtypes.float32)


def _clipped(site: Site, x: Ref, low: Ref | Array, high: Ref | Array) -> Ref:
    return _step(site, "Maximum", _step(site, "Minimum", x, high), low)


@rule(op("ClipByValue", "x", "low", "high"))
def clip(site: Site, x: Ref, low: Ref, high: Ref) -> Replacement:
    are_scalars = site.static(low).rank == site.static(high).rank == 0
    return _clipped(site, x, low, high) if is_float(site.root) and are_scalars else None


@rule(op("Selu", "x"))
def selu(site: Site, x: Ref) -> Replacement:
    if not is_float(site.root):
        return None
    below = _step(site, "Mul", _step(site, "Elu", _step(site, "Minimum", x, 0)), SELU_SCALED_ALPHA)
    return _step(site, "AddV2", _step(site, "Mul", _step(site, "Relu", x), SELU_SCALE), below)


@rule(op("Softsign", "x"))
def softsign(site: Site, x: Ref) -> Replacement:
    if not is_float(site.root):
        return None
    return _step(site, "RealDiv", x, _step(site, "AddV2", _step(site, "Abs", x), 1))


@rule(op("FakeQuantWithMinMaxVars", "x", constant("low"), constant("high")))
def fake_quant(site: Site, x: Ref, low: Array, high: Array) -> Replacement:
    """Quantization-aware training leaves one after every layer. This rounds as its kernel does."""
    if low.ndim or high.ndim or not -np.inf < low < high < np.inf:
        return None
    try:
        levels = levels_of(site.root.attrs["num_bits"], site.root.attrs["narrow_range"])
    except InvalidArgumentError:
        return None
    with np.errstate(all="ignore"):
        bottom, top, step = nudged(low, high, levels)
        zero = np.floor(0.5 - bottom / step)
    steps = _step(site, "RealDiv", _step(site, "Sub", _clipped(site, x, bottom, top), bottom), step)
    level = _step(site, "Floor", _step(site, "AddV2", _step(site, "Sub", steps, zero), 0.5))
    return _step(site, "Mul", level, step)


RULES = (clip, selu, softsign, fake_quant)
