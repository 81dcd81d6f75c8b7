"""Where the native parts are installed. Importing this loads none of them."""

from __future__ import annotations

import os

import tfhost

# An editable installation spreads the package over the source tree and site-packages.
PREFIX = next(
    (folder for folder in tfhost.__path__ if os.path.isdir(f"{folder}/lib/private")),
    tfhost.__path__[0],
)
RUNTIME_SONAME = "libtfhost.so"
PRIVATE_RUNTIME = f"{PREFIX}/lib/private/{RUNTIME_SONAME}"
REAL_RUNTIME = f"{PREFIX}/lib/real/{RUNTIME_SONAME}"
STUB_DIR = f"{PREFIX}/lib/stubs"
PLUGIN_DIR = f"{PREFIX}/lib/plugins"
INCLUDE_DIR = f"{PREFIX}/include"
CMAKE_DIR = f"{PREFIX}/lib/cmake/tfhost"
EXAMPLE_DIR = f"{PREFIX}/share/examples"
