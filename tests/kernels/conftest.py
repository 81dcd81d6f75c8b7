from pathlib import Path

import pytest

import tfhost
from support.compile import compile_plugin


@pytest.fixture(scope="session")
def demo_library(tmp_path_factory):
    source = Path(__file__).with_name("demo_kernels.c")
    return compile_plugin(tmp_path_factory.mktemp("demo") / "libdemo.so", source)


@pytest.fixture(scope="session")
def demo(demo_library):
    """A host with the ops of demo_kernels.c."""
    host = tfhost.Host()
    host.load_plugin(demo_library)
    return host
