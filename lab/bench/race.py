"""Runs kubeadm and careen in turn, from nothing to a usable cluster. `scripts/bench-up` calls this, as root."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import floor
from contenders import Contenders, Run
from report import KUBEADM, Results, floor_table, table, timeline

MARKED = re.compile(r"(<!-- bench-up -->\n).*(<!-- /bench-up -->)", re.DOTALL)


def race(contenders: Contenders, nodes: int, rounds: int) -> Results:
    ways: dict[str, Callable[[], Run]] = {
        KUBEADM: partial(contenders.on_hosts, "kubeadm", nodes),
        "careen init": partial(contenders.on_hosts, "careen", nodes),
        "careen up": partial(contenders.new, nodes),
    }
    if nodes == 1:
        ways["careen up --snapshot"] = contenders.clone
    results: Results = {(nodes, command): [] for command in ways}
    for _ in range(rounds):
        for command, way in ways.items():
            results[nodes, command].append(run := way())
            print(f"{nodes} node(s), {command}: returned {run.returned:.2f} s, usable {run.usable:.2f} s", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-up", description=__doc__)
    parser.add_argument("--careen", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--lab", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("sizes", nargs="*", metavar="NODESxROUNDS", default=["1x5", "3x3", "10x3"])
    parser.add_argument("--write", action="store_true", help="put the table and the picture into the docs")
    options = parser.parse_args()
    if not all(re.fullmatch(r"[1-9]\d*x[1-9]\d*", size) for size in options.sizes):
        parser.error("a size is a number of nodes and a number of rounds, such as 3x5")
    rounds = {int(nodes): int(count) for nodes, count in (size.split("x") for size in options.sizes)}

    contenders = Contenders(options.careen.resolve(), options.lab)
    contenders.save_snapshot()
    results = {key: runs for size in rounds.items() for key, runs in race(contenders, *size).items()}
    floors = [floor.measure(options.lab) for _ in range(rounds.get(1, 0))]
    text = table(results) + floor_table(results, floors)
    print(text)
    if options.write:
        page = Path("docs/design/benchmarks.md")
        page.write_text(MARKED.sub(lambda marks: marks[1] + text + marks[2], page.read_text()))
        page.with_name("timeline.svg").write_text(timeline(results))


if __name__ == "__main__":
    main()
