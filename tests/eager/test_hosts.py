"""Which host and which kernel serve an eager op."""

import subprocess
import sys
import threading

import fsspec
import pytest

import tfhost
from support import needs
from support.compile import compile_plugin
from tfhost import constant, errors, gfile, raw_ops
from tfhost.graph import traits


def host_with_file(content):
    files = fsspec.filesystem("memory")
    files.pipe(f"/hosts-{content}/f", content.encode())
    host = tfhost.Host()
    host.register_filesystem(f"s{content}", files)
    return host, f"s{content}://hosts-{content}/f"


def test_as_default_nests_and_stays_in_its_thread():
    usual, outer, inner, seen = tfhost.default_host(), tfhost.Host(), tfhost.Host(), []
    with outer.as_default():
        with pytest.raises(KeyError), inner.as_default() as entered:
            assert tfhost.default_host() is entered is inner
            raise KeyError
        assert tfhost.default_host() is outer
        thread = threading.Thread(target=lambda: seen.append(tfhost.default_host()))
        thread.start()
        thread.join()
    assert seen == [usual] == [tfhost.default_host()]


def test_files_and_ops_follow_the_default_host():
    for content in ("one", "two"):
        host, uri = host_with_file(content)
        with host.as_default():
            assert gfile.GFile(uri).read() == content
            assert raw_ops.ReadFile(uri).numpy() == content.encode()
        with tfhost.Host().as_default(), pytest.raises(errors.Error, match=f"s{content}"):
            raw_ops.ReadFile(uri)
    host, uri = host_with_file("queued")
    with host.as_default(), tfhost.async_scope():
        assert raw_ops.ReadFile(uri).numpy() == b"queued"


def test_a_plugins_op_outlives_its_host(tmp_path):
    compile_plugin(tmp_path / "libsquare.so", needs.ROOT / "examples/scaled_square/scaled_square.c")
    script = """if True:
        import gc, sys, tfhost
        tfhost.Host(sys.argv[1])
        tfhost.Host(sys.argv[1] + "/gone")
        gc.collect()
        square = tfhost.raw_ops.ScaledSquare
        print(square(x=2.0).numpy(), tfhost.function(square)(x=tfhost.constant(3.0)).numpy())
    """
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]) == b"8.0 18.0\n"


def test_an_op_can_be_registered_again():
    define = tfhost.register_op("Again", inputs=["x: float"], outputs=["y: float"])
    for factor in (2, 3):
        define(lambda x, factor=factor: x * factor)
        assert raw_ops.Again(constant(1.0)).numpy() == factor
        assert tfhost.function(raw_ops.Again)(x=constant(1.0)).numpy() == factor
    assert traits.is_stateless("Again")

    @tfhost.register_op(
        "Again", inputs=["x: int32"], outputs=["y: int32"], attrs=["by: int = 5"], stateful=True
    )
    def add(x, *, by):
        return x + by

    assert raw_ops.Again(1).numpy() == 6
    assert not traits.is_stateless("Again")


def test_a_built_in_kernel_is_not_replaced():
    with pytest.raises(errors.AlreadyExistsError):
        tfhost.register_op("Neg", inputs=["x: float"], outputs=["y: float"])(lambda x: x)
    with pytest.raises(errors.AlreadyExistsError):
        tfhost.register_op("Neg")(lambda x: x)
    assert raw_ops.Neg(1.0).numpy() == -1


def test_an_op_registered_again_reaches_a_running_worker():
    host = tfhost.Host(isolate=True)
    for dtype in ("float", "int32"):
        tfhost.register_op("AgainAway", inputs=[f"x: {dtype}"], outputs=[f"y: {dtype}"])(abs_of)
        x = constant(-2, dtype.replace("float", "float32"))
        with host.as_default():
            assert tfhost.function(raw_ops.AgainAway)(x=x).numpy() == 2


def abs_of(x):
    return abs(x)


def test_a_gradient_can_be_registered_again():
    tfhost.register_op("AgainSloped", inputs=["x: float"], outputs=["y: float"])(abs_of)
    for slope in (2.0, 3.0):
        tfhost.RegisterGradient("AgainSloped")(lambda op, g, slope=slope: g * slope)
        x = tfhost.Variable(1.0)
        with tfhost.GradientTape() as tape:
            y = raw_ops.AgainSloped(x)
        assert tape.gradient(y, x).numpy() == slope
