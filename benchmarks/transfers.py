"""Bulk transfers and TFRecords against their peers. It prints each ratio beside its target.

    python benchmarks/transfers.py [--tiny] [--only small|large|local|records]

Contenders take turns, and each figure is the best of its rounds. Every result is checked. On S3,
tfhost, s3fs and obstore run in this process with their connections open, and rclone as a command.
Only tfhost syncs what it downloads, so downloads are also timed with a `sync` after each.
"""

import argparse
import asyncio
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import tfhost
from filesystem import report
from filesystem_stores import seaweedfs

MB = 10**6
CONCURRENCY = 32


class Times(NamedTuple):
    wall: float
    cpu: float
    until_synced: float

    def best(self, other):
        return Times(*map(min, self, other))


NEVER = Times(*[float("inf")] * 3)


def race(rounds, contenders, check, first=0):
    """Each contender is called with a name of its own to write to. Gives its best `Times`."""
    best = dict.fromkeys(contenders, NEVER)
    for turn in range(first, first + rounds):
        for name, run in contenders.items():
            os.sync()
            start, cpu = time.perf_counter(), time.process_time()
            run(f"{name}-{turn}")
            wall, cpu = time.perf_counter() - start, time.process_time() - cpu
            os.sync()
            best[name] = best[name].best(Times(wall, cpu, time.perf_counter() - start))
            check(f"{name}-{turn}")
    return best


def describe(best):
    return ", ".join(
        f"{name} {wall:.2f} s" + (f" ({cpu:.2f} CPU)" if cpu > wall / 20 else "")
        for name, (wall, cpu, _) in best.items()
    )


def make_tree(top, count):
    generator = random.Random(0)
    for index in range(count):
        path = top / f"folder-{index // 100}" / f"file-{index}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(generator.randbytes(4096))


def files_of(top):
    return {str(path.relative_to(top)): path for path in top.rglob("*") if path.is_file()}


def checksums(top):
    return {name: zlib.crc32(path.read_bytes()) for name, path in files_of(top).items()}


class Obstore:
    """Its asynchronous calls, with a bound on how many are in flight."""

    def __init__(self, endpoint):
        from obstore.store import S3Store

        self.store = S3Store("bench", endpoint=endpoint, client_options={"allow_http": True})

    def _each(self, work, items):
        async def take_turns():
            for item in remaining:
                await work(*item)

        async def run():
            await asyncio.gather(*(take_turns() for _ in range(CONCURRENCY)))

        remaining = iter(items)
        asyncio.run(run())

    def sizes(self, prefix):
        listing = self.store.list(prefix, chunk_size=1000).collect()
        return {entry["path"].removeprefix(f"{prefix}/"): entry["size"] for entry in listing}

    def up(self, top, prefix):
        paths = [Path(folder, name) for folder, _, names in os.walk(top) for name in names]
        cut = len(str(top))
        self._each(self.store.put_async, [(prefix + str(path)[cut:], path) for path in paths])

    def down(self, prefix, top):
        async def get(name):
            answer = await self.store.get_async(f"{prefix}/{name}")
            with open(f"{top}/{name}", "wb") as file:
                async for chunk in answer.stream():
                    file.write(chunk)

        names = self.sizes(prefix)
        for folder in {os.path.dirname(name) for name in names}:
            os.makedirs(f"{top}/{folder}", exist_ok=True)
        self._each(get, [(name,) for name in names])


def small(folder, count, rounds):
    make_tree(folder / "small", count)
    on_a_store(folder / "small", f"{count:,} small files", rounds)


def large(folder, size, rounds):
    (folder / "large").mkdir()
    (folder / "large/file").write_bytes(os.urandom(size))
    on_a_store(folder / "large", f"{size // MB} MB", rounds)


def on_a_store(source, label, rounds):
    import s3fs

    folder = source.parent
    (folder / "server").mkdir()
    with seaweedfs(folder / "server") as (endpoint, _key, _secret):
        peer = s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)
        peer.mkdir("bench")
        ours = tfhost.Host(fs_options={"s3": {"endpoint_url": endpoint}}).fs
        obstore = Obstore(endpoint)
        clients = {
            "tfhost": (
                lambda top, key: ours.put(top, f"s3://bench/{key}", recursive=True),
                lambda key, top: ours.get(f"s3://bench/{key}", top, recursive=True),
            ),
            "obstore": (obstore.up, obstore.down),
            "s3fs": (
                lambda top, key: peer.put(top, f"bench/{key}", recursive=True),
                lambda key, top: peer.get(f"bench/{key}", top, recursive=True),
            ),
        }
        if shutil.which("rclone"):
            bucket = f":s3,provider=SeaweedFS,env_auth,endpoint='{endpoint}':bench"
            clients["rclone"] = (
                lambda top, key: rclone(top, f"{bucket}/{key}"),
                lambda key, top: rclone(f"{bucket}/{key}", top),
            )
        make_tree(folder / "warm", 64)
        for name, (up, down) in clients.items():
            up(str(folder / "warm"), f"warm-{name}")
            down(f"warm-{name}", str(folder / f"warm-{name}"))
        up_and_down(source, label, clients, obstore, rounds)


def rclone(source, target):
    environment = {name: value for name, value in os.environ.items() if name != "AWS_CA_BUNDLE"}
    options = ["--config", "", "--transfers", str(CONCURRENCY), "--s3-no-check-bucket", "-q"]
    subprocess.run(["rclone", "copy", *options, source, target], check=True, env=environment)


def up_and_down(top, label, clients, obstore, rounds):
    sizes = {name: path.stat().st_size for name, path in files_of(top).items()}
    expected, kept = checksums(top), f"{top.name}/tfhost-0"

    def check_upload(name):
        key = f"{top.name}/{name}"
        assert obstore.sizes(key) == sizes
        if key != kept and top.name == "large":
            obstore.store.delete(f"{key}/file")

    def check_download(name):
        assert checksums(top.parent / name) == expected
        shutil.rmtree(top.parent / name)

    uploads = {
        name: lambda key, up=up: up(str(top), f"{top.name}/{key}")
        for name, (up, _) in clients.items()
    }
    downloads = {
        name: lambda key, down=down: down(kept, str(top.parent / key))
        for name, (_, down) in clients.items()
    }
    for way, contenders, check in (
        ("up", uploads, check_upload),
        ("down", downloads, check_download),
    ):
        best = race(1, contenders, check)
        # More rounds cannot make a winner of one that took twice as long.
        close = {n: run for n, run in contenders.items() if best[n][0] < 2 * min(best.values())[0]}
        close = {name: contenders[name] for name in ("tfhost", *close) if name != "rclone"}
        again = race(rounds - 1, close, check, first=1)
        best |= {name: best[name].best(again[name]) for name in again}
        ratio = best["tfhost"][0] / min(best["s3fs"][0], best["obstore"][0])
        report(f"{label}, {way} / faster of s3fs, obstore", ratio, describe(best), at_most=1.2)
        if way == "down":
            synced = {name: times.until_synced for name, times in best.items()}
            ratio = synced["tfhost"] / min(synced["s3fs"], synced["obstore"])
            detail = ", ".join(f"{name} {wall:.2f} s" for name, wall in synced.items())
            report("  each followed by sync", ratio, detail, at_most=1.2)


def local(folder, count, rounds):
    make_tree(folder / "tree", count)

    def run(*command):
        subprocess.run(command, check=True, cwd=folder)

    def check(name):
        assert len(files_of(folder / name)) == count

    contenders = {
        "tfhost": lambda name: run(sys.executable, "-m", "tfhost", "fs", "cp", "-r", "tree", name),
        "cp+sync": lambda name: (run("cp", "-r", "tree", name), run("sync")),
    }
    best = race(rounds, contenders, check)
    ratio = best["tfhost"][0] / best["cp+sync"][0]
    report(f"cp -r of {count:,} files / GNU cp and sync", ratio, describe(best), at_most=3)


def records(folder, total, rounds):
    import tensorflow as tf

    for size, compression in (100, ""), (10_000, ""), (1_000_000, ""), (10_000, "GZIP"):
        path, count = str(folder / "records"), max(min(total // size, total // 10_000 * 2), 1)
        with tfhost.tfrecord.Writer(path, compression) as writer:
            for _ in range(count):
                writer.write(os.urandom(size // 2).hex().encode())

        def drain(found, expected=count * size):
            assert sum(map(len, found)) == expected

        dataset = tf.data.TFRecordDataset(path, compression)
        contenders = {
            "tfhost": lambda _, path=path: drain(tfhost.tfrecord.read(path)),
            "tf.data": lambda _, dataset=dataset: drain(dataset.as_numpy_iterator()),
        }
        best = race(rounds, contenders, lambda _: None)
        label = f"TFRecords of {size:,} B {compression.lower()}".strip() + " / tf.data"
        report(label, best["tfhost"][0] / best["tf.data"][0], describe(best), at_most=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tiny", action="store_true", help="only to see that it works")
    parser.add_argument("--only", choices=["small", "large", "local", "records"])
    options = parser.parse_args()
    scale, rounds = (20, 1) if options.tiny else (1, 3)
    parts = {
        "small": lambda folder: small(folder, 3000 // scale, rounds),
        "large": lambda folder: large(folder, 500 * MB // scale, rounds),
        "local": lambda folder: local(folder, 20_000 // scale, rounds),
        "records": lambda folder: records(folder, 200 * MB // scale, rounds),
    }
    for name, part in parts.items():
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))


if __name__ == "__main__":
    main()
