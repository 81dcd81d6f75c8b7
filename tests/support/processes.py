"""What /proc says about a process."""

import os
from pathlib import Path


def _status(process):
    """Its state and its parent, or None once it is gone."""
    try:
        state, parent = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return None
    return state, int(parent)


def children(parent=None):
    """Zombies included."""
    processes = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    parent = parent or os.getpid()
    return [each for each in processes if (status := _status(each)) and status[1] == parent]


def is_running(process):
    status = _status(process)
    return status is not None and status[0] != "Z"


def descriptors(process="self"):
    return len(os.listdir(f"/proc/{process}/fd"))


def resident_bytes(process="self"):
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
