import subprocess
import sys
import textwrap


def run(script):
    prelude = """
        import atexit, os
        atexit.register(print, "oldest")
        from tfhost.lifecycle import Phase, after_fork, at_exit, run_early
    """
    code = textwrap.dedent(prelude) + textwrap.dedent(script)
    return subprocess.run([sys.executable, "-uc", code], capture_output=True, text=True, check=True)


def test_phases_run_in_order_after_other_handlers_even_if_one_fails():
    done = run("""
        at_exit(Phase.FILES, lambda: 1 / 0)
        for phase in reversed(Phase):
            at_exit(phase, lambda phase=phase: print(phase.name))
        run_early(Phase.BRIDGE)
        atexit.register(print, "newest")
    """)
    assert done.stdout == "newest\nBRIDGE\noldest\nBRIDGE\nFILES\nWORKERS\nPLUGINS\nREQUESTS\n"
    assert "ZeroDivisionError" in done.stderr


def test_a_hook_goes_with_its_object():
    done = run("""
        class Named:
            def __init__(self, name):
                self.name = name
                after_fork(self.forked)
            def forked(self):
                print(self.name)
        kept = Named("kept")
        Named("dropped")
        if os.fork() == 0:
            os._exit(0)
        os.wait()
    """)
    assert (done.stdout, done.stderr) == ("kept\noldest\n", "")
