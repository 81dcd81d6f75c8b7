from typing import Any

from numpy.typing import NDArray

def pack(
    columns: tuple[tuple[bytes, NDArray[Any], NDArray[Any]], ...], rows: int, /
) -> list[bytes]:
    """A serialized tf.Example for each row, without the features whose row is empty.

    A column is its key, its dense values (bytes, float32 or int64) and their int64 row splits.
    """
