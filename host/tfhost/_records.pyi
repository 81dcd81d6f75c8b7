from typing import Any

def pack(columns: tuple[tuple[Any, ...], ...], rows: int, /) -> list[bytes]:
    """A serialized tf.Example for each row, without the features whose row is empty.

    A column is its key, its int64 row splits, and its float32 or int64 values. Strings are given
    as Arrow stores them: all their bytes, and then their int64 offsets.
    """
