"""Measures an idle spare, and the time from its claim to the command's start and to a usable cluster."""

import argparse
import time
from pathlib import Path
from statistics import median

from contenders import LAB, Contenders
from processes import in_cgroup, page_out

GROUP = "/careen-bench-"
SETTLING_SECONDS = 30
SCRIPT = 'echo "$EPOCHREALTIME"; "$0" "$KUBECONFIG" >/dev/null; echo "$EPOCHREALTIME"'


def cpu_seconds() -> float:
    return sum(one.cpu_seconds for one in in_cgroup(GROUP))


def measure(contenders: Contenders, idle_seconds: float, under_pressure: bool) -> tuple[float, ...]:
    contenders.run("pool", "set", "bench", "--size", "1", "--snapshot", "bench", "--wait")
    time.sleep(SETTLING_SECONDS)
    before = cpu_seconds()
    time.sleep(idle_seconds)
    share = (cpu_seconds() - before) / idle_seconds
    if under_pressure:
        for process in in_cgroup(GROUP):
            page_out(process.pid)
    memory = sum(one.pss_mb for one in in_cgroup(GROUP))
    start = time.time()
    began, usable = contenders.run("run", "--pool", "bench", "--", "bash", "-ec", SCRIPT, LAB / "usable").split()
    contenders.run("pool", "delete", "bench")
    return 100 * share, memory, float(began) - start, float(usable) - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-spare", description=__doc__)
    parser.add_argument("--careen", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--lab", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--idle", type=float, default=30, metavar="SECONDS")
    parser.add_argument("--reclaim", action="store_true", help="have the kernel take the pages that it can first")
    options = parser.parse_args()
    contenders = Contenders(options.careen.resolve(), options.lab)
    contenders.save_snapshot()
    line = "{:.2f}% of a core, {:.0f} MB; the command starts after {:.2f} s, and the cluster is usable after {:.1f} s"
    rounds = []
    for _ in range(options.rounds):
        rounds.append(measure(contenders, options.idle, options.reclaim))
        print(line.format(*rounds[-1]), flush=True)
    print("Medians:", line.format(*map(median, zip(*rounds, strict=True))))


if __name__ == "__main__":
    main()
