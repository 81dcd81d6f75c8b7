import os
import subprocess
import sys


def run_tfhost(*args, status=0, env=None, text=True, **options):
    """Runs the command as a process, and checks its exit status and that it shows no traceback."""
    done = subprocess.run(
        [sys.executable, "-m", "tfhost", *map(str, args)],
        capture_output=True,
        text=text,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in str(done.stderr), done.stderr
    return done
