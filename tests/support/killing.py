"""Runs a command once for each of its steps, and kills it with SIGKILL just before that step.

A step is a change to a local disk, or a request that changes a store. This file is run as a
process of its own, which imports everything once and forks for each run.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading

from support.needs import ROOT

_DISK_CALLS = "write copy_file_range fsync mkdir rename unlink rmdir symlink link utime chmod"


@contextlib.contextmanager
def runner(*flags):
    """Yields `run(arguments, step)`, which tells whether the command was killed."""
    command = [sys.executable, "-m", "support.killing", *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT / "tests", text=True, **pipes) as server:

        def run(arguments, step):
            print(json.dumps([list(map(str, arguments)), step]), file=server.stdin, flush=True)
            status = int(server.stdout.readline())
            assert status in (0, -signal.SIGKILL), f"{arguments} failed"
            return status != 0

        yield run


def _die_at(step):
    from tfhost.fs import failures, files
    from tfhost.fs.backends import durable
    from tfhost.fs.backends.fsspec.s3_fast import FastS3Client

    lock, steps = threading.Lock(), iter(range(step))

    def guard(owner, name, is_step=lambda *_: True):
        call = getattr(owner, name)

        def guarded(*arguments, **options):
            with lock:
                if is_step(*arguments) and next(steps, None) is None:
                    os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments, **options)

        setattr(owner, name, guarded)

    for name in _DISK_CALLS.split():
        guard(os, name)
    guard(durable, "exchange")
    guard(files.RawWriter, "write")
    changes = ("open_writer", "rename", "delete", "create", "recursively")
    guard(failures.Diagnosing, "_call", lambda _, operation, *__: operation.startswith(changes))
    guard(FastS3Client, "call", lambda _, method, *__: method not in ("head_object", "put_object"))
    guard(FastS3Client, "put")
    guard(FastS3Client, "delete_many")


def perform(host, arguments):
    from tfhost.cli.fs import command

    router = host._environment.router
    if arguments[0] == "save-file":
        with router.replacing_file(arguments[2]) as file:
            file.write(router.read_bytes(arguments[1]))
    elif arguments[0] == "save-directory":
        with router.replacing_directory(arguments[2]) as staged:
            router.copy(arguments[1], staged)
    else:
        command.main(arguments, obj=host, standalone_mode=False)


def _serve(endpoint=None):
    import tfhost
    import tfhost.cli.fs
    import tfhost.fs.backends.fsspec.s3_fast

    options = {}
    if endpoint:
        import aiobotocore.session

        # Reading the description of S3 takes longer than a run, so the children share one.
        loader = aiobotocore.session.AioSession().get_component("data_loader")
        loader.load_service_model("s3", "service-2")
        loader.load_service_model("s3", "endpoint-rule-set-1")
        loader.load_data_with_path("endpoints")
        (session := aiobotocore.session.AioSession()).register_component("data_loader", loader)
        options = {"s3": {"endpoint_url": endpoint, "session": session}}
        # obstore is not used after a fork, which saves each run setting it up.
        import obstore  # noqa: F401
        import s3fs  # noqa: F401
    host = tfhost.Host(fs_options=options)
    host._environment.router.exists("/")
    for line in sys.stdin:
        arguments, step = json.loads(line)
        if not (child := os.fork()):
            try:
                _die_at(step)
                perform(host, arguments)
                os._exit(0)
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
