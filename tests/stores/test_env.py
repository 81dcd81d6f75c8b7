"""The clocks, threads and temporary files of tfhost/env.h."""

import os
import threading
import time

from tfhost.abi.native import ffi, lib, to_text


def test_the_clocks_agree_with_pythons():
    before = time.time_ns()
    readings = lib.TF_NowNanos(), lib.TF_NowMicros(), lib.TF_NowSeconds()
    after = time.time_ns()
    for reading, unit in zip(readings, (1, 10**3, 10**9), strict=True):
        assert before // unit <= reading <= after // unit


def test_a_thread_runs_and_is_joined():
    seen = []
    work = ffi.callback("void(void*)", lambda argument: seen.append(threading.get_native_id()))
    options = ffi.new("TF_ThreadOptions*")
    lib.TF_DefaultThreadOptions(options)
    lib.TF_JoinThread(lib.TF_StartThread(options, b"a name of any length", work, ffi.NULL))
    assert len(seen) == 1
    assert seen != [threading.get_native_id()]


def test_temporary_files_are_new_and_private(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    paths = {to_text(lib.TF_GetTempFileName(b"bin")) for _ in range(3)}
    assert paths == set(map(str, tmp_path.glob("*.bin")))
    assert [os.stat(path).st_mode & 0o077 for path in paths] == [0, 0, 0]

    stream, item = lib.TF_GetLocalTempDirectories(), ffi.new("char**")
    directories = []
    while lib.TF_StringStreamNext(stream, item):
        directories.append(to_text(item[0]))
    lib.TF_StringStreamDone(stream)
    assert directories[0] == str(tmp_path)


def test_libraries_and_their_symbols():
    status = ffi.gc(lib.TF_NewStatus(), lib.TF_DeleteStatus)
    library = lib.TF_LoadSharedLibrary(b"libm.so.6", status)
    assert (
        ffi.cast("double(*)(double)", lib.TF_GetSymbolFromLibrary(library, b"sqrt", status))(9) == 3
    )
    assert not lib.TF_GetSymbolFromLibrary(library, b"no_such_symbol", status)
    assert lib.TF_GetCode(status) == lib.TF_NOT_FOUND
