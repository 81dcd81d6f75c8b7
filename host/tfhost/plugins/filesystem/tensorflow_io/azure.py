"""The az:// plugin."""

from __future__ import annotations

import os
import re
import threading
from contextlib import suppress

from tfhost.errors import Code, Error, NotFoundError, UnavailableError, from_code
from tfhost.fs.backend import DIRECTORY, FileStat
from tfhost.fs.failures import not_found
from tfhost.plugins.filesystem.tensorflow_io.buckets import Bucket
from tfhost.plugins.filesystem.tensorflow_io.web import code_for_http_status

_HTTP_STATUS = re.compile(r"(?:\(Status|StorageException): (\d{3})\b")
_SPENT_UPLOAD = re.compile(r".*/az_blob_filesystem_\w{6} \(deleted\)")
_PLAIN_URI = re.compile(r"az://[\w./=-]+", re.ASCII)
_TOKEN_VARIABLE = re.compile(r"TF_AZURE_STORAGE_.*SAS")
_YEAR_ONE_TO_1970_NS = 62_135_596_800 * 10**9

_sweeping = threading.Lock()


class AzureContainer(Bucket):
    uri_form = "ACCOUNT/CONTAINER/NAME"

    def translate(self, error: Error) -> Error:
        message = " ".join(str(error).splitlines()[:1])
        if "TransportException" in message:
            return UnavailableError(message)
        status = _HTTP_STATUS.search(message)
        code = code_for_http_status(int(status[1])) if status else Code.UNKNOWN
        return error if code is Code.UNKNOWN else from_code(code, message)

    def misread_part(self, names: list[str]) -> str | None:
        if any("\\" in name for name in names):
            return "a backslash"
        return next((f"'/{name}/'" for name in names if name in (".", "..")), None)

    def canonical(self, uri: str) -> str:
        return uri.replace(".blob.core.windows.net/", "/", 1)

    def stat_root(self, path: str) -> FileStat:
        self.plugin.is_directory(path)
        return DIRECTORY

    def stat_key(self, path: str, *, confirm: bool = True) -> FileStat:
        found = self.plugin.stat(path)
        if not found.is_directory:
            # It shows no metadata, so a folder blob is known only by the blobs below it.
            if not found.size and self.keys(path):
                return DIRECTORY
            # It counts from the year 1, in a number too small for that.
            return found._replace(mtime_ns=(found.mtime_ns - _YEAR_ONE_TO_1970_NS) % 2**64)
        # So it says of whatever is no file. The marker is tried first: a listing reads the tree.
        with suppress(NotFoundError):
            self.plugin.get_file_size(f"{path}/")
            return DIRECTORY
        if not self.plugin.get_children(path):
            raise not_found(path)
        return DIRECTORY

    def delete_dir(self, uri: str) -> None:
        if self.may_be_folder_blob(path := self.checked(uri)) and not self.keys(path):
            self.discard_marker(path)
        else:
            super().delete_dir(uri)

    def discard_marker(self, path: str) -> None:
        if self.may_be_folder_blob(path):
            self.discard(path)
        super().discard_marker(path)

    def may_be_folder_blob(self, path: str) -> bool:
        with suppress(NotFoundError):
            return not self.is_root(path) and not self.plugin.get_file_size(path)
        return False

    def create_root(self, path: str) -> None:
        self.plugin.create_dir(path)

    def copies_on_the_server(self, size: int) -> bool:
        return False

    def renames_on_the_server(self, source: str, target: str) -> bool:
        """It puts the source in a URL, unescaped and unsigned, and deletes that name in the
        target's container.
        """
        same_container = source.split("/")[:4] == target.split("/")[:4]
        uses_tokens = any(map(_TOKEN_VARIABLE.fullmatch, list(os.environ)))
        return same_container and not uses_tokens and bool(_PLAIN_URI.fullmatch(source))

    def after_upload(self) -> None:
        """Closes the descriptor that the plugin forgets for each temporary file."""
        with _sweeping:
            for number in os.listdir("/proc/self/fd"):
                with suppress(OSError):
                    if _SPENT_UPLOAD.fullmatch(os.readlink(f"/proc/self/fd/{number}")):
                        os.close(int(number))


mend = AzureContainer
