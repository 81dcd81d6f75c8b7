"""File I/O against its peers. Run it with no arguments; it prints each ratio beside its target.

Contenders take turns, and each figure is the best of its rounds.
"""

import glob
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fsspec

import tfhost
from filesystem_stores import SyntheticStore, seaweedfs

KIB, MIB = 1 << 10, 1 << 20


def best_times(rounds, **contenders):
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def report(what, value, detail, *, at_most=None, at_least=None, unit="x"):
    met = value <= at_most if at_most is not None else value >= at_least
    target = f"<= {at_most}" if at_most is not None else f">= {at_least}"
    verdict = "met" if met else "MISSED"
    print(f"{what:<48}{value:8.3f}{unit:<3} target {target + unit:<10}{verdict:<7}{detail}")


def read_through(file, size):
    with file:
        total = 0
        while chunk := file.read(MIB):
            total += len(chunk)
    assert total == size


def small_reads(fs, path):
    offsets = random.Random(0).choices(range(os.path.getsize(path) - 4 * KIB), k=20_000)

    def seek_and_read(filesystem):
        with filesystem.open(path, "rb") as file:
            for offset in offsets:
                file.seek(offset)
                file.read(4 * KIB)

    local = fsspec.filesystem("file")
    best = best_times(15, ours=lambda: seek_and_read(fs), peer=lambda: seek_and_read(local))
    ours, peer = (best[name] / len(offsets) * 1e6 for name in best)
    detail = f"{ours:.2f} us, {peer:.2f} us"
    report("4 KiB seek and read, time / fsspec's local file", ours / peer, detail, at_most=1.5)


def sequential_reads(fs, path):
    size = os.path.getsize(path)
    best = best_times(
        25,
        ours=lambda: read_through(fs.open(path, "rb"), size),
        peer=lambda: read_through(open(path, "rb"), size),  # noqa: SIM115
    )
    ours, peer = (size / best[name] / 1e6 for name in best)
    detail = f"{ours:.0f} MB/s, {peer:.0f} MB/s"
    report("1 MiB reads, throughput / Python's open()", ours / peer, detail, at_least=0.9)


def globbing(fs, folder):
    for layout, directories, pattern in [("1 directory", 1, "0/*.txt"), ("200", 200, "*/*.txt")]:
        top = folder / f"glob-{directories}"
        for directory in range(directories):
            (top / str(directory)).mkdir(parents=True)
        for number in range(20_000):
            (top / f"{number % directories}/part-{number:05}.txt").touch()
        pattern = f"{top}/{pattern}"
        assert fs.glob(pattern) == sorted(glob.glob(pattern))
        best = best_times(9, ours=lambda p=pattern: fs.glob(p), peer=lambda p=pattern: glob.glob(p))
        detail = f"{best['ours'] * 1e3:.1f} ms, {best['peer'] * 1e3:.1f} ms"
        what = f"glob of 20,000 in {layout}, time / Python's"
        report(what, best["ours"] / best["peer"], detail, at_most=1)


def slow_store():
    size = 128 * MIB
    store = SyntheticStore(size, latency=0.02, bytes_per_second=50e6)

    def cold_read():
        host = tfhost.Host()
        host.register_filesystem("slow", store)
        read_through(host.fs.open("slow://bucket/file"), size)

    best = best_times(2, ours=cold_read, peer=lambda: read_through(store.open("bucket/file"), size))
    ours, peer = (size / best[name] / 1e6 for name in best)
    detail = f"{ours:.0f} MB/s, {peer:.0f} MB/s"
    report("20 ms, 50 MB/s store, throughput / fsspec file", ours / peer, detail, at_least=3)


def memory_beyond_budget(budget):
    """Runs in a process of its own, so that the peak is this read's."""
    host = tfhost.Host()
    host.register_filesystem("slow", SyntheticStore(10 * budget, latency=0.002))
    host.fs.configure_cache(max_bytes=budget)
    file = host.fs.open("slow://bucket/file")
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    read_through(file, 10 * budget)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * KIB
    what = f"reading 10 x {budget // MIB} MiB, memory over the budget"
    report(what, (peak - resident - budget) / 1e6, "", at_most=50, unit=" MB")


def start_up():
    # Both sides run from cached bytecode, as installed packages do.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

    def python(code):
        command = [sys.executable, "-c", code]
        return lambda: subprocess.run(command, env=environment, check=True, capture_output=True)

    ours = python(f"from tfhost import gfile; gfile.GFile({__file__!r}).read()")
    best = best_times(3, peer=python("import tensorflow")) | best_times(10, ours=ours)
    detail = f"{best['ours']:.3f} s, {best['peer']:.2f} s"
    what = "import gfile and read, time / import tensorflow"
    report(what, best["ours"] / best["peer"], detail, at_most=0.05)


def real_server(folder):
    import obstore
    import s3fs
    from obstore.store import S3Store

    size = 256 * MIB
    offsets = random.Random(0).choices(range(size - 4 * KIB), k=20)
    with seaweedfs(folder) as (endpoint, key, secret):
        options = {"endpoint_url": endpoint, "key": key, "secret": secret}
        plain = s3fs.S3FileSystem(**options)
        plain.mkdir("bucket")
        plain.pipe_file("bucket/file", os.urandom(MIB) * (size // MIB))
        store = S3Store(
            "bucket",
            endpoint=endpoint,
            access_key_id=key,
            secret_access_key=secret,
            region="us-east-1",
            client_options={"allow_http": True},
        )
        openers = {
            "tfhost on s3fs": lambda: tfhost.Host(
                fs_choices={"s3": "fsspec"}, fs_options={"s3": options}
            ).fs.open("s3://bucket/file"),
            "s3fs": lambda: plain.open("bucket/file"),
            "obstore": lambda: obstore.open_reader(store, "file"),
        }

        def sequential(file):
            total = 0
            while total < size:
                total += len(file.read(MIB))
            file.close()

        def scattered(file):
            for offset in offsets:
                file.seek(offset)
                file.read(4 * KIB)
            file.close()

        print("\nSeaweedFS on loopback, each client with its defaults and a cold cache:")
        for name, opener in openers.items():
            best = best_times(
                3, whole=lambda o=opener: sequential(o()), small=lambda o=opener: scattered(o())
            )
            print(
                f"  {name:<16}{size / best['whole'] / 1e6:6.0f} MB/s in 1 MiB reads"
                f"{best['small'] / len(offsets) * 1e3:8.1f} ms a random 4 KiB read"
            )


def main(parts):
    with tempfile.TemporaryDirectory(prefix="tfhost-benchmark-") as name:
        folder = Path(name)
        fs = tfhost.Host().fs
        path = folder / "data"
        path.write_bytes(os.urandom(MIB) * 128)

        def memory():
            for budget in (32 * MIB, 256 * MIB):
                subprocess.run([sys.executable, __file__, "--budget", str(budget)], check=True)

        measurements = {
            "small": lambda: small_reads(fs, str(path)),
            "sequential": lambda: sequential_reads(fs, str(path)),
            "glob": lambda: globbing(fs, folder),
            "slow": slow_store,
            "memory": memory,
            "start": start_up,
            "server": lambda: real_server(folder),
        }
        for part in parts or measurements:
            measurements[part]()
            sys.stdout.flush()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--budget"]:
        memory_beyond_budget(int(sys.argv[2]))
    else:
        main(sys.argv[1:])
