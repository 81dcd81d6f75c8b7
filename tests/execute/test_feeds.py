import numpy as np
import pytest

from tfhost import errors
from tfhost.execute.array_files import parse_literal, read_arrays, write_arrays
from tfhost.execute.feeds import convert_feed
from tfhost.graph import Ref, dtypes
from tfhost.graph.model import TensorInfo


def typed_in(text, dtype):
    info = TensorInfo(Ref("x"), dtypes.as_dtype(dtype))
    return convert_feed("x", parse_literal(text, info), info)


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("[nan, inf, -inf, 1.]", "float32", [np.nan, np.inf, -np.inf, 1]),
        ("[[ 1.  -2.5]\n [ 3.e+00  4. ]]", "float32", [[1, -2.5], [3, 4]]),
        ("[ True False]", "bool", [True, False]),
        ("[9007199254740993, 1.0]", "int64", [2**53 + 1, 1]),
        ("[18446744073709551615, 1]", "uint64", [2**64 - 1, 1]),
        ("['a b', 'nan']", "string", [b"a b", b"nan"]),
        ("[CLS] hello", "string", b"[CLS] hello"),
    ],
)
def test_literals_as_people_type_or_paste_them(text, dtype, expected):
    expected = np.array(expected, dtypes.as_dtype(dtype).numpy)
    np.testing.assert_array_equal(typed_in(text, dtype), expected, strict=True)


@pytest.mark.parametrize("text", ["[1, 2.5]", "[1, nan]", "[-1, 1.0]", '{"a": 1}', "cat.npy", ""])
def test_a_literal_that_does_not_fit_is_refused(text):
    with pytest.raises(errors.InvalidArgumentError, match=r"uint8|not a number"):
        typed_in(text, "uint8")


def test_outputs_go_into_a_new_directory(host, tmp_path):
    path = str(tmp_path / "new/folder/out.json")
    write_arrays(host._environment.router, path, {"y": np.int32([1, 2])})
    assert read_arrays(host._environment.router, path) == {"y": [1, 2]}


def test_strings_that_an_npz_would_pad_absurdly_are_refused(host, tmp_path):
    strings = np.array([b"x" * 10**6, *[b"a"] * 10**5], object)
    with pytest.raises(errors.InvalidArgumentError, match=r"100,001,000,000 bytes; write \.json"):
        write_arrays(host._environment.router, str(tmp_path / "out.npz"), {"y": strings})
    assert not list(tmp_path.iterdir())
