import os
import signal
import socket
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from support import needs

# A test that loses its endpoint must fail at this closed port, and not try the real service.
_nowhere = socket.socket()
_nowhere.bind(("127.0.0.1", 0))
for _name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "CLOUD_STORAGE_EMULATOR_ENDPOINT"):
    os.environ[_name] = f"http://127.0.0.1:{_nowhere.getsockname()[1]}"

# Cloud SDKs ask metadata servers for credentials unless they are given some.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    GOOGLE_RUNNING_ON_GCE_CHECK_OVERRIDE="0",
    NO_GCE_CHECK="true",
    TF_CPP_MIN_LOG_LEVEL="3",
    TF_ENABLE_ONEDNN_OPTS="0",
)

# The developer's own plugins, options and discovery cache stay out of the tests.
_home = tempfile.TemporaryDirectory(prefix="tfhost-tests-")
os.environ.update(XDG_CACHE_HOME=f"{_home.name}/cache", XDG_DATA_HOME=f"{_home.name}/data")
os.environ.update(XDG_CONFIG_HOME=f"{_home.name}/config")
for _name in ("TFHOST_PLUGIN_PATH", "TFHOST_FS_CONFIG"):
    os.environ.pop(_name, None)

# A shell's background job starts with SIGINT ignored, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_unconfigure():
    _home.cleanup()
    _nowhere.close()


@pytest.fixture(scope="session")
def tf():
    return needs.module("tensorflow")


@pytest.fixture(scope="session")
def cases():
    return needs.cases()


@pytest.fixture(scope="session")
def host():
    """A host with the bundled plugins, for tests that change nothing in it."""
    import tfhost

    return tfhost.Host()
