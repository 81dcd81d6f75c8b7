import contextlib
import functools
import os
import zlib

import pytest

from support import backends, servers

BUCKETS = ["s3", "gs", "az"]


def pytest_collection_modifyitems(items):
    """On these servers, all of fsspec's suite takes a quarter of an hour: TFHOST_TEST_SLOW=1.

    Otherwise each test runs on one back end, and the glob cases, which no store affects, on none.
    """

    def is_spared(item):
        if "stores/test_behaviour.py::TestFsspecSuite" not in item.nodeid:
            return False
        turn = backends.BUCKETS[zlib.crc32(item.originalname.encode()) % len(backends.BUCKETS)]
        return "glob_edge_cases" in item.name or item.callspec.params["place"] != turn

    if not os.environ.get("TFHOST_TEST_SLOW"):
        items[:] = [item for item in items if not is_spared(item)]


@pytest.fixture(scope="session")
def s3():
    with servers.s3() as store:
        yield store


@pytest.fixture(scope="session")
def gs():
    with servers.gcs() as store:
        yield store


@pytest.fixture(scope="session")
def az():
    with servers.azure() as store:
        yield store


@pytest.fixture(scope="session")
def http():
    with servers.web() as store:
        yield store


@pytest.fixture(scope="session")
def host_for(request):
    """Gives the host and the store of a back end. Each is set up once."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def set_up(name):
            store = request.getfixturevalue(backends.STORE_OF[name])
            return stack.enter_context(backends.host_on(name, store)), store

        yield set_up


@pytest.fixture(scope="session")
def disk(tmp_path_factory):
    return backends.Disk(tmp_path_factory.mktemp("disk"))


@pytest.fixture
def place(request, host_for):
    """A new folder on a back end, which `backends.on` chooses."""
    return backends.Place(request.param, *host_for(request.param))


@pytest.fixture(scope="module", params=BUCKETS)
def bucket(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=[*BUCKETS, "http"])
def store(request):
    return request.getfixturevalue(request.param)
