"""TensorFlow I/O's plugins in the user's own process: being found, forks, and the exit."""

import importlib.util
import json
import shutil

import numpy as np

from support import needs
from support.cli import run_tfhost
from support.public_plugins import run_script


def test_installed_wheels_serve_what_fsspec_lacks_and_the_exit_is_clean(store):
    store.put("greeting", b"hello")
    script = """
        sys.modules.update(dict.fromkeys(["s3fs", "gcsfs", "adlfs", "aiohttp"]))  # Not installed.
        left_open = gfile.GFile(f"{root}/greeting")
        assert left_open.read(2) == "he"
        assert not {"tensorflow", "tensorflow_io", "numpy"} & sys.modules.keys()
        assert not [name for name in os.environ if name.startswith(("GCS_", "S3_DISABLE"))]
        if not root.startswith("http"):
            unclosed = gfile.GFile(f"{root}/unclosed", "w")
            unclosed.write("saved at exit")
    """
    assert run_script(store, script, TFHOST_FS="").stderr == ""
    if store.scheme != "http":
        assert store.get("unclosed") == b"saved at exit"


def test_a_forked_child_reads_and_writes(store):
    store.put("forked", b"0123456789")
    script = """
        writes = not root.startswith("http")
        inherited = gfile.GFile(f"{root}/forked")
        assert inherited.size() == 10 and gfile.GFile(f"{root}/forked").read(1) == "0"
        if writes:
            parents = gfile.GFile(f"{root}/parents", "w")
            parents.write("parent")
        backend = tfhost.default_host()._environment.router.backend(root)
        reader = backend.open_reader(f"{root}/forked")
        if os.fork() == 0:
            assert reader.read(4, 3) == b"456"
            assert inherited.read() == "0123456789"
            if writes:
                gfile.copy(f"{root}/forked", f"{root}/childs", overwrite=True)
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        assert not writes or not gfile.exists(f"{root}/parents")
        assert reader.read(1, 2) == b"12"
    """
    run_script(store, script, TFHOST_FS_OPTIONS=f"{store.scheme}.block_cache=false")
    if store.scheme != "http":
        assert (store.get("childs"), store.get("parents")) == (b"0123456789", b"parent")


def test_the_exit_status_survives_a_daemon_thread_that_is_reading(s3):
    s3.put("busy", b"data")
    script = """
        import threading
        started = threading.Event()
        def read_for_ever():
            try:
                while gfile.GFile(f"{root}/busy").read():
                    started.set()
            except errors.FailedPreconditionError:
                pass
        threading.Thread(target=read_for_ever, daemon=True).start()
        started.wait()
        sys.exit(5)
    """
    run_script(s3, script, status=5)


def test_a_renamed_copy_in_a_plugin_directory_is_mended_too(gs, tmp_path):
    shutil.copy(gs.library, tmp_path / "libstore.so")
    gs.put("renamed/sub/f", b"x")
    listing = ["--plugin-dir", tmp_path, "fs", "ls"]
    assert "sub" in run_tfhost(*listing, gs.uri("renamed"), env=gs.environment).stdout
    run_tfhost(*listing, gs.uri("no-such-folder"), env=gs.environment, status=1)


def test_installed_wheels_are_listed(gs):
    listing = run_tfhost("plugins", "list", env=gs.plugin_environment).stdout
    assert str(gs.library) in listing
    assert "az://" in listing


def test_the_working_directory_is_not_searched_for_wheels(gs):
    variables = gs.environment | {"TFHOST_FS": "gs=plugin"}
    folder = needs.dependency("tensorflow-io")
    done = run_tfhost("fs", "ls", gs.root, env=variables, cwd=folder, status=1)
    assert "pip install --no-deps tensorflow-io-gcs-filesystem" in done.stderr


def test_all_four_work_beside_tensorflow(s3, gs, az, http):
    if not importlib.util.find_spec("tensorflow"):
        needs.missing("needs TensorFlow")
    stores = s3, gs, az, http
    for each in stores:
        each.put("beside", each.scheme.encode())
    script = f"""
        def check():
            for uri in {[each.uri("beside") for each in stores]}:
                assert gfile.GFile(uri).read() == uri.partition(":")[0]
        assert gfile.exists("{s3.uri("beside")}")
        import tensorflow as tf
        check()
        assert tf.add(1, 2).numpy() == 3
    """
    variables = gs.environment | az.environment
    variables["TFHOST_FS"] = " ".join(f"{each.scheme}=plugin" for each in stores)
    run_script(s3, script, **variables)


def test_oss_reports_a_bad_path_through_the_cpp_imports(s3):
    script = """
        with pytest.raises(errors.OpError, match="(?i)oss path"):
            gfile.stat("oss://")
    """
    run_script(s3, script, TFHOST_FS="oss=plugin")


def test_a_model_runs_from_s3(s3, cases, tmp_path):
    folder = cases / "models/half-plus-two-tf2"
    description = json.loads((folder / "case.json").read_text())
    model = folder / description["model"]
    for path in filter(lambda path: path.is_file(), model.rglob("*")):
        s3.put(f"model/{path.relative_to(model)}", path.read_bytes())
    s3.put("inputs.npz", (folder / "inputs.npz").read_bytes())
    options = ["--signature", description["signature"], "--inputs", s3.uri("inputs.npz")]
    run_tfhost("run", s3.uri("model"), *options, "-o", s3.uri("out.npz"), env=s3.plugin_environment)
    (tmp_path / "out.npz").write_bytes(s3.get("out.npz"))
    actual, expected = np.load(tmp_path / "out.npz"), np.load(folder / "expected.npz")
    assert sorted(actual) == sorted(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-6)
