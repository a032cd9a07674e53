"""What the kernel knows of a cluster's processes. Asking afterwards costs the run that is timed nothing."""

import ctypes
import os
import time
from dataclasses import dataclass
from pathlib import Path

TICKS = os.sysconf("SC_CLK_TCK")
PROCESS_MADVISE, MADV_PAGEOUT = 440, 21


def now() -> float:
    """On the clock of the processes' start times."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def busy_seconds() -> float:
    """Of all processors together, since the machine booted."""
    user, nice, system, _idle, _waiting, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / TICKS


@dataclass
class Process:
    pid: int
    name: str
    started: float
    cpu_seconds: float
    pss_mb: float


def in_cgroup(part: str) -> list[Process]:
    """The processes with `part` in the path of a cgroup of theirs."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if part not in (folder / "cgroup").read_text():
                continue
            name = Path((folder / "cmdline").read_text().split("\0")[0]).name
            stat = (folder / "stat").read_text().rpartition(") ")[2].split()
            memory = (folder / "smaps_rollup").read_text().splitlines()
        except OSError:
            continue
        pss = sum(int(line.split()[1]) for line in memory if line.startswith("Pss:"))
        used = (int(stat[11]) + int(stat[12])) / TICKS
        found.append(Process(int(folder.name), name, int(stat[19]) / TICKS, used, pss / 1000))
    return found


def page_out(pid: int) -> None:
    """Has the kernel reclaim the pages that only this process maps, as it would under pressure."""
    handle = os.pidfd_open(pid)
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        # The kernel's own mappings are refused.
        ctypes.CDLL(None).syscall(PROCESS_MADVISE, handle, (ctypes.c_size_t * 2)(start, end - start), 1, MADV_PAGEOUT, 0)
    os.close(handle)
