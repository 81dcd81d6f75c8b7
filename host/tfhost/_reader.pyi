"""A plugin's `read` slot as Python methods; built from plugin_abi/python/reader.c."""

class NativeReader:
    _reads_in_flight: int
    _records_answers: bool
    def __init__(self, slot_address: int, file_address: int, /) -> None: ...
    def read(self, offset: int, size: int, /) -> bytes: ...
    def read_into(self, offset: int, buffer: memoryview, /) -> int: ...
    def _detach(self) -> int:
        """Refuses all further reads, and returns how many are still inside the plugin."""

    def _record(self, code: int, count: int) -> None:
        """For the subclass, if `_records_answers`: each answer just as the plugin gave it."""

    def _misuse(self, offset: int, size: int) -> Exception:
        """For the subclass: the error for a negative argument or a detached file."""

    def _irregular(self, status: int, offset: int, size: int, count: int) -> Exception | None:
        """For the subclass: the error for anything but a full read or the end of the file.

        `status` is the address of a TF_Status. None accepts `count`, which must then be in range.
        """
