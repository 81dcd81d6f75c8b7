"""What a test needs from outside the project. Without it the test skips, or in CI fails."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DEPS = Path(os.environ.get("TFHOST_TEST_DEPS", Path.home() / ".cache/tfhost-test-deps"))


def missing(reason):
    if os.environ.get("TFHOST_REQUIRE_ALL"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return missing(f"needs the Python package {name}")


def dependency(relative):
    """A path under the folder that scripts/install-test-deps fills."""
    path = DEPS / relative
    return path if path.exists() else missing(f"needs {relative}: run scripts/install-test-deps")


def program(name):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or missing(f"needs the program {name}")


def cases_folder():
    folder = os.environ.get("TFHOST_CASES")
    return Path(folder).resolve() if folder and Path(folder, "models").is_dir() else None


def cases():
    reason = "needs the third-party cases: set TFHOST_CASES to their folder"
    # A bare clone has none. Where they were named, their absence is a failure like any other.
    if not os.environ.get("TFHOST_CASES"):
        pytest.skip(reason, allow_module_level=True)
    return cases_folder() or missing(reason)
