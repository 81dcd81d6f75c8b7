import subprocess
import sys

import numpy as np
import pytest

from support import compile, needs
from support.cli import run_tfhost
from support.needs import ROOT

MODEL = ROOT / "examples/digits/model.pb"


def write_inputs(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for index in range(count):
        np.savez(folder / f"{index:04}.npz", pixels=rng.uniform(0, 16, (2, 8, 8)))


def contents(folder):
    """Hidden files included."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {
        str(path.relative_to(folder)): {key: value.tolist() for key, value in np.load(path).items()}
        for path in files
    }


def batch(tmp_path, output, *flags, pattern="in/**", **options):
    arguments = ["batch", MODEL, "--inputs", pattern, "-o", output, "--threads", 1, *flags]
    return run_tfhost(*arguments, cwd=tmp_path, **options)


def test_each_input_gets_an_output_and_a_bad_one_is_named(host, tmp_path):
    write_inputs(tmp_path / "in/nested", 3)
    pixels = np.load(tmp_path / "in/nested/0001.npz")["pixels"]
    np.save(tmp_path / "in/bare.npy", pixels)
    np.savez(tmp_path / "in/flat.npz", pixels=pixels.ravel())
    (tmp_path / "in/torn.npz").write_bytes(b"PK\x03\x04")

    done = batch(tmp_path, "out", "--outputs", "digit", "--progress", status=1)
    assert done.stdout == "4 done, 0 skipped, 2 failed\n"
    assert "flat.npz: input 'pixels' needs shape" in done.stderr
    assert "torn.npz: it is a damaged NumPy file" in done.stderr
    assert "file/s" in done.stderr
    expected = host.session(host.load_graph(MODEL)).run("digit", {"pixels": pixels}).tolist()
    outputs = contents(tmp_path / "out")
    assert sorted(outputs) == ["bare.npy.npz", *(f"nested/000{n}.npz" for n in range(3))]
    assert outputs["bare.npy.npz"] == outputs["nested/0001.npz"] == {"digit": expected}


def test_a_rerun_does_only_what_is_left(tmp_path):
    write_inputs(tmp_path / "in", 4)
    batch(tmp_path, "in/out")
    (tmp_path / "in/out/0002.npz").rename(tmp_path / "in/out/.tfhost-0123.tmp")
    kept = (tmp_path / "in/out/0001.npz").stat().st_mtime_ns
    assert batch(tmp_path, "in/out").stdout == "1 done, 3 skipped, 0 failed\n"
    assert (tmp_path / "in/out/0001.npz").stat().st_mtime_ns == kept
    assert sorted(contents(tmp_path / "in/out")) == [f"000{n}.npz" for n in range(4)]


@pytest.mark.parametrize(
    ("output", "pattern", "flags", "status", "message"),
    [
        ("in", "in/*", [], 1, "holds the inputs"),
        ("out", "in/*.jpg", [], 1, "no file matches"),
        ("out", "in", [], 1, "is a directory"),
        ("out", "in/*", ["--outputs", "digits"], 1, "did you mean 'digit'"),
        ("out", "in/*", ["--workers", 2, "--scheduler", "x"], 2, "not both"),
    ],
)
def test_mistakes_stop_it_at_once(tmp_path, output, pattern, flags, status, message):
    write_inputs(tmp_path / "in", 2)
    before = contents(tmp_path)
    done = batch(tmp_path, output, *flags, pattern=pattern, status=status)
    assert done.stderr.count(message) == 1
    assert contents(tmp_path) == before


def test_local_workers_read_and_write_through_a_shipped_plugin(tmp_path):
    needs.module("distributed")
    write_inputs(tmp_path / "in", 20)
    compile.posix_fs(tmp_path / "plugins/libdemo.so", "demo")
    batch(tmp_path, "expected")
    arguments = ["--inputs", f"demo://{tmp_path}/in/*", "-o", f"demo://{tmp_path}/out"]
    done = run_tfhost(
        *("--plugin-dir", tmp_path / "plugins", "batch", f"demo://{MODEL}", *arguments),
        *("--workers", 2, "--threads", 1),
    )
    assert (done.stdout, done.stderr) == ("20 done, 0 skipped, 0 failed\n", "")
    assert contents(tmp_path / "out") == contents(tmp_path / "expected")


def test_a_worker_is_killed_in_mid_batch(own_workers, tmp_path):
    count = 1500
    write_inputs(tmp_path / "in", count)
    batch(tmp_path, "expected")
    assert (
        "no node 'nothing'"
        in batch(
            tmp_path, "out", "--scheduler", own_workers.address, "--outputs", "nothing", status=1
        ).stderr
    )

    command = [sys.executable, "-m", "tfhost", "batch", MODEL, "--inputs", "in/*", "-o", "out"]
    command += ["--scheduler", own_workers.address, "--threads", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as running:
        own_workers.wait_until(lambda: len(list(tmp_path.glob("out/*.npz"))) > 20)
        # With both workers held still, the kill cannot come after the last file.
        with own_workers.paused("a", "b"):
            assert len(list(tmp_path.glob("out/*.npz"))) < count
            own_workers.kill("a")
        summary = running.communicate()[0]
    assert running.returncode == 0
    assert summary.endswith(" 0 failed\n")
    assert contents(tmp_path / "out") == contents(tmp_path / "expected")


@pytest.mark.parametrize("pattern", ["in[1]/*", "in[1]/a[0].npz"])
def test_names_with_wildcards_in_them_mean_themselves(tmp_path, pattern):
    write_inputs((here := tmp_path / "run[1]?") / "in[1]", 1)
    write_inputs(tmp_path / "run1x/in1", 2)
    (here / "in[1]/0000.npz").rename(here / "in[1]/a[0].npz")
    assert batch(here, "out*", pattern=pattern).stdout == "1 done, 0 skipped, 0 failed\n"
    assert list(contents(here / "out*")) == ["a[0].npz"]
