"""Runs TensorFlow I/O's plugins in other processes, since each keeps to its first server."""

import contextlib
import os
import subprocess
import sys
import textwrap
from unittest import mock

import tfhost

_PRELUDE = """
import os, sys
import pytest, tfhost
from tfhost import errors, gfile
root = os.environ["ROOT"]
def bare():
    from tfhost.plugins import PluginSet
    return PluginSet().open_filesystem(os.environ["LIBRARY"], root.partition(":")[0])
"""


@contextlib.contextmanager
def isolated_host(store, **variables):
    """A host whose worker runs the store's plugin."""
    with mock.patch.dict(os.environ, store.environment | variables):
        host = tfhost.Host(isolate=True)
        host.load_plugin(store.library)
        yield host


def run_script(store, code, *, status=0, python=(sys.executable,), **variables):
    """Runs `code` where the wheels are installed. It has `root`, `gfile` and `bare()`."""
    prelude = _PRELUDE if "pytest." in code else _PRELUDE.replace("pytest, ", "")
    done = subprocess.run(
        [*python, "-c", prelude + textwrap.dedent(code)],
        env=store.plugin_environment
        | {"ROOT": store.root, "LIBRARY": str(store.library)}
        | variables,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done
