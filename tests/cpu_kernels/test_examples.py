"""The native parser of Example records agrees with protobuf's, on sound and on damaged records."""

from contextlib import suppress

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from tfhost.errors import InvalidArgumentError
from tfhost.graph.protos.example_pb2 import Example, SequenceExample
from tfhost.graph.wire import varint

pytestmark = pytest.mark.native

TYPES = {b"a": "string", b"ids": "int64", "é".encode(): "float32", b"": "int64"}
NO_NAMES = np.empty(0, object)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def feature(c, dtype, count):
    """In any of the encodings that protobuf allows."""
    if dtype == "string":
        return field(1, b"".join(field(1, c.text()) for _ in range(count)))
    if dtype == "float32":
        number, tag, items = 2, b"\x0d", [x.tobytes() for x in c.floats(count)]
    else:
        numbers = [c.pick(c.int(0, 300), 2**64 - c.int(1, 9)) for _ in range(count)]
        number, tag, items = 3, b"\x08", list(map(varint, numbers))
    if c.chance(0.2):
        return field(number, b"".join(tag + item for item in items))
    cut = c.int(0, count)
    parts = [items[:cut], items[cut:]] if c.chance(0.2) else [items]
    return b"".join(field(number, field(1, b"".join(part))) for part in parts)


def entries(c, value):
    made = []
    for key, dtype in [*TYPES.items(), (b"unwanted", "string"), (b"ids", "int64")]:
        if c.chance(0.9):
            given = c.pick(*TYPES.values()) if c.chance(0.01) else dtype
            parts = [field(1, key), field(2, value(given))]
            made.append(field(1, b"".join(parts[:: c.pick(1, 1, -1)])))
    return made


def record(c, is_sequence, fixed):
    def value(dtype):
        return b"" if c.chance(0.02) else feature(c, dtype, 2 if fixed else c.int(0, 5))

    def steps(dtype):
        return b"".join(field(1, value(dtype)) for _ in range(c.int(0, 3)))

    # Two messages that follow each other are merged.
    features, cut = entries(c, value), c.pick(0, 2)
    context = field(1, b"".join(features[:cut])) + field(1, b"".join(features[cut:]))
    return context + field(2, b"".join(entries(c, steps))) if is_sequence else context


def wanted(c, prefix, shapes, has_ragged=True):
    """The sparse, dense and ragged keys, and their attributes."""
    groups = [[c.pick(*TYPES) for _ in range(c.int(0, most))] for most in (2, 2, 2 * has_ragged)]
    sparse, dense, ragged = ([TYPES[key] for key in keys] for keys in groups)
    attrs = {"sparse_types": sparse, "dense_shapes": [c.pick(*shapes) for _ in dense]}
    if has_ragged:
        attrs["ragged_value_types"] = ragged
        attrs["ragged_split_types"] = [c.pick("int32", "int64") for _ in ragged]
    return [np.array(keys, object) for keys in groups], {prefix + k: v for k, v in attrs.items()}


def default(c, key, shape):
    shape = c.pick(*[() if None in shape else shape] * 15, (0,), (3,))
    return c.texts(*shape) if TYPES[key] == "string" else np.full(shape, 7, TYPES[key])


def request(c, op, fixed):
    """The inputs after the records, and the attributes."""
    shapes = [(2,), (1, 2), (None,), (None, 2)] if fixed else [(None,), (None,), (None, 2), ()]
    prefix = "context_" * ("Sequence" in op)
    keys, attrs = wanted(c, prefix, shapes, op.endswith("V2"))
    defaults = [
        default(c, *pair) for pair in zip(keys[1], attrs[f"{prefix}dense_shapes"], strict=True)
    ]
    if op == "ParseExample":
        return [
            NO_NAMES,
            *([np.array(k, object) for k in each] for each in keys[:2]),
            defaults,
        ], attrs
    if op == "ParseSingleExample":
        attrs["sparse_keys"], attrs["dense_keys"] = (
            [k.decode() for k in each] for each in keys[:2]
        )
        return [defaults], attrs | {"num_sparse": len(keys[0])}
    if op == "ParseExampleV2":
        return [NO_NAMES, *keys, defaults], attrs | {"num_sparse": len(keys[0])}
    list_keys, list_attrs = wanted(c, "feature_list_", [(2,), (2, 1)])
    attrs |= list_attrs | {
        "Ncontext_sparse": len(keys[0]),
        "Nfeature_list_sparse": len(list_keys[0]),
        "Nfeature_list_dense": len(list_keys[1]),
        "feature_list_dense_types": [TYPES[key] for key in list_keys[1]],
    }
    return [NO_NAMES, *keys, *list_keys, c.random.random(len(list_keys[1])) < 0.8, defaults], attrs


@pytest.mark.parametrize(
    "op", ["ParseExample", "ParseExampleV2", "ParseSingleExample", "ParseSequenceExampleV2"]
)
def test_sound_records(exact, op):
    c, valid = exact, 0
    for _ in range(100):
        fixed = c.chance(0.6)
        records = [record(c, "Sequence" in op, fixed) for _ in range(c.int(0, 4))]
        is_single = records and c.chance(0.9 if "Single" in op else 0.15)
        given = records[0] if is_single else records * c.pick(*[1] * 9, 100)
        inputs, attrs = request(c, op, fixed)
        valid += c.agree(op, np.array(given, object), *inputs, **attrs)
    assert valid > 30


def mutated(c, data):
    data = bytearray(data)
    for _ in range(c.pick(1, 1, 2, 5)):
        at = c.int(0, len(data))
        data[at : at + c.pick(0, 1, 1, 1, 1, 3, 999)] = c.pick(
            bytes([c.int(0, 255)]),
            bytes([c.int(0, 40)]),
            bytes([byte ^ 1 << c.int(0, 7) for byte in data[at : at + 1]]),
            c.pick(b"", b"\xff" * c.int(1, 11), varint(2 ** c.int(28, 63)), data[at // 2 : at]),
        )
    return bytes(data)


def has_unknown_fields(message):
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message.ByteSize() != size


@pytest.mark.parametrize("kind", [Example, SequenceExample], ids=lambda kind: kind.__name__)
def test_damaged_records(exact, kind):
    c, op = exact, f"Parse{kind.__name__}V2"
    outcomes = {"refused": 0, "same": 0, "unknown": 0}
    for _ in range(25):
        inputs, attrs = request(c, op, fixed=True)
        sound = record(c, kind is SequenceExample, fixed=True)
        for _ in range(40):
            damaged = mutated(c, sound)
            given = np.array([damaged], object)
            try:
                is_unknown = has_unknown_fields(kind.FromString(damaged))
            except DecodeError:
                with pytest.raises(InvalidArgumentError, match="record 0 is not a serialized"):
                    c.native(op, given, *inputs, **attrs)
                outcomes["refused"] += 1
                continue
            if is_unknown:
                # Protobuf drops an entry that has one, and skips groups. TensorFlow does neither.
                with suppress(InvalidArgumentError):
                    c.native(op, given, *inputs, **attrs)
            else:
                c.agree(op, given, *inputs, **attrs)
            outcomes["unknown" if is_unknown else "same"] += 1
    assert min(outcomes.values()) > 10, outcomes
