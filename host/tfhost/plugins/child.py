"""The parent's side of a child process that runs plugins, and may crash or hang at any moment."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

from tfhost.abi import installed
from tfhost.errors import PluginError
from tfhost.plugins.channel import Channel
from tfhost.plugins.limits import TimeLimit

# The runtime with real names must come first, or importing tfhost.plugins would load the other.
_START = """
import sys
module, descriptor, parent, real_runtime, *sys.path[:] = sys.argv[1:]
if real_runtime:
    import ctypes
    ctypes.CDLL(real_runtime, ctypes.RTLD_GLOBAL)
from tfhost.plugins.child_main import main
main(module, int(descriptor), int(parent))
"""
HUNG = "hung past the time limit"
_OUTPUT_KEPT = 2000
_LINES_SHOWN = 10
_POLL_SECONDS = 0.2


class ChildLostError(PluginError):
    """The child is gone. `fate` says how, such as "crashed with SIGSEGV"."""

    def __init__(self, fate: str, output: str = "") -> None:
        super().__init__(fate)
        self.fate = fate
        self.output = output

    def during(self, activity: str) -> str:
        output = f"; its last output:\n{self.output}" if self.output else ""
        return f"{self.fate} {activity}{output}"


class Child:
    """Runs `serve(channel)` of `module` in a new interpreter, which ends when this one does.

    With `real_names`, its runtime has TensorFlow's own names. With `echo`, its output is passed on
    to standard error. `variables` are added to its environment.
    """

    def __init__(
        self,
        module: str,
        *,
        real_names: bool,
        echo: bool,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.channel, theirs = Channel.pair()
        self._output, writing_end = os.pipe()
        os.set_blocking(self._output, False)
        self._echo = echo
        self._tail = b""
        self._fate = ""
        self._lock = threading.RLock()
        settings = [
            module,
            str(theirs.fileno()),
            str(os.getpid()),
            installed.REAL_RUNTIME if real_names else "",
        ]
        try:
            # A session of its own keeps Ctrl-C away, and lets us end whatever a plugin starts.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _START, *settings, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=writing_end,
                stderr=writing_end,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={**os.environ, **variables} if variables else None,
            )
        except OSError as error:
            self.close_descriptors()
            raise PluginError(f"cannot start {sys.executable}: {error.strerror}") from error
        finally:
            theirs.close()
            os.close(writing_end)

    @property
    def pid(self) -> int:
        return self._process.pid

    def is_alive(self) -> bool:
        if self._fate:
            return False
        try:  # Left unreaped, so that its number is still ours when we end its process group.
            return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
        except ChildProcessError:
            return False

    def send(self, channel: Channel, message: object) -> None:
        try:
            channel.send(message)
        except ConnectionError:
            raise self.lost() from None

    def receive(self, channel: Channel, limit: TimeLimit | None) -> Any:
        """The next message. If `limit` passes first, the child is ended."""
        deadline = time.monotonic() + limit.seconds if limit else None
        poller = select.poll()
        poller.register(channel, select.POLLIN)
        poller.register(self._output, select.POLLIN)
        while True:
            ready = dict(poller.poll(1000 * _POLL_SECONDS))
            if self._output in ready and not self._read_output():
                poller.unregister(self._output)
            if channel.fileno() in ready:
                with contextlib.suppress(EOFError, OSError):
                    return channel.recv()
                raise self.lost()
            if not self.is_alive():
                raise self.lost()
            if limit and deadline and time.monotonic() > deadline:
                fate = f"{HUNG} of {limit.seconds:g} s ({limit.variable})"
                raise ChildLostError(self.end(fate=fate), self.last_output())

    def lost(self) -> ChildLostError:
        return ChildLostError(self.end(grace=2), self.last_output())

    def end(self, *, grace: float = 0, fate: str = "") -> str:
        """Gives the child `grace` seconds to exit, ends it, and says how it ended."""
        with self._lock:
            if self._fate:
                return self._fate
            deadline = time.monotonic() + grace
            while self.is_alive() and time.monotonic() < deadline:
                self._read_output()
                time.sleep(0.002)
            if self.is_alive():
                fate = fate or "did not exit and was ended"
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            status = self._process.wait()
            self._fate = fate or _describe_exit(status)
            self._read_output()
            return self._fate

    @property
    def exit_status(self) -> int | None:
        return self._process.returncode

    def last_output(self) -> str:
        lines = self._tail.decode(errors="replace").strip().splitlines()
        return "\n".join(f"  {line}" for line in lines[-_LINES_SHOWN:])

    def close_descriptors(self) -> None:
        self.channel.close()
        os.close(self._output)

    def _read_output(self) -> bool:
        """Returns whether more may come."""
        with self._lock:
            try:
                data = os.read(self._output, 1 << 16)
            except BlockingIOError:
                return True
            self._tail = (self._tail + data)[-_OUTPUT_KEPT:]
            if self._echo and sys.stderr:
                sys.stderr.write(data.decode(errors="replace"))
            return bool(data)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"ended its process with exit status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    return f"crashed with {name} ({signal.strsignal(-status)})"
