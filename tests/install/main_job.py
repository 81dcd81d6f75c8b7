"""Reads, optimizes and runs the demo's model through plugins, with whatever Python runs this.

main_job.py [--build] PLUGIN_FOLDER. Without --build it needs no compiler.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def build(folder):
    from support import compile

    compile.posix_fs(folder / "libdemo.so", "demo")
    compile.strip_debug(folder / "libstrip.so")


def run(plugins, scratch):
    def tfhost(*args):
        command = [sys.executable, "-m", "tfhost", "--plugin-dir", plugins, *args]
        return subprocess.check_output(command, cwd=scratch, text=True)

    digits, small = f"demo://{ROOT}/examples/digits", f"demo://{scratch}/small.pb"
    assert "strip" in tfhost("optimize", f"{digits}/model.pb", "-o", small)
    for isolation in ([], ["--isolate"]):
        flags = ["--passes", "plugins", "--inputs", f"{digits}/samples.json", "-o", "out.json"]
        tfhost(*isolation, "run", small, *flags)
        assert json.loads(Path(scratch, "out.json").read_text())["digit"] == [0, 3, 4, 7]
    print(f"The main job works on Python {sys.version.split()[0]}.")


if __name__ == "__main__":
    if "--build" in sys.argv:
        sys.path.insert(0, str(ROOT / "tests"))
        build(Path(sys.argv[-1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            run(Path(sys.argv[-1]).resolve(), folder)
