import subprocess
import sys

SCRIPT = """
import signal
from tfhost.plugins.channel import Channel
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
ours, theirs = Channel.pair()
theirs.close()
try:
    ours.send("anyone?")
except BrokenPipeError:
    print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""


def test_a_lost_peer_does_not_kill_a_program_that_restored_sigpipe():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT]) == b"set()\n"
