"""The table and the timeline that the docs show."""

import os
from collections.abc import Callable
from itertools import pairwise
from statistics import median

from contenders import MILESTONES, Run

# By the number of nodes, and the command.
Results = dict[tuple[int, str], list[Run]]

KUBEADM = "kubeadm init"
STAGES = {
    "until the first pod starts": "#9aa5b1",
    "the API server": "#7bb6e0",
    "kube-proxy": "#2f6fab",
    "CoreDNS": "#f0b04f",
    "a pod has used DNS": "#4ca772",
}
PROGRAMS = {
    "API server": ["kube-apiserver"],
    "etcd": ["etcd"],
    "Controllers, scheduler": ["kube-controller-manager", "kube-scheduler"],
    "kubelet, containerd": ["kubelet", "containerd"],
}
LEFT, WIDTH, ROW = 230, 560, 24


def middle(runs: list[Run], figure: Callable[[Run], float]) -> float:
    return median(map(figure, runs))


def table(results: Results) -> str:
    lines = ["| Nodes | Command | Runs | Returns | Usable | Range | Of kubeadm's time | Memory | careen's part |"]
    lines.append("|---" * 9 + "|")
    for (nodes, command), runs in results.items():
        times = [run.usable for run in runs]
        own = middle(runs, lambda run: run.careen_memory_mb)
        cells = [
            f"{nodes} | `{command}` | {len(runs)}",
            f"{middle(runs, lambda run: run.returned):.1f} s | {median(times):.1f} s",
            f"{min(times):.1f} to {max(times):.1f} s",
            f"{median(times) / middle(results[nodes, KUBEADM], lambda run: run.usable):.2f}",
            f"{middle(runs, lambda run: run.memory_mb):,.0f} MB",
            f"{own:.0f} MB" if own else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, "", *processor_table(results)]) + "\n"


def processor_table(results: Results) -> list[str]:
    columns = ["Nodes", "Command", "Processor time", *PROGRAMS, "Until it returns", "Idle check", "Floor"]
    lines = [f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"]
    for (nodes, command), runs in results.items():
        total = middle(runs, lambda run: run.cpu_seconds)
        shares = [median(sum(run.cpu_seconds_of[it] for it in names) for run in runs) for names in PROGRAMS.values()]
        until_returned = middle(runs, lambda run: run.cpu_seconds_until_returned)
        check = min(run.idle_check for run in runs)
        shortest = until_returned / os.sysconf("SC_NPROCESSORS_ONLN") + check
        floor = shortest / middle(results[nodes, KUBEADM], lambda run: run.usable)
        cells = " | ".join(f"{seconds:.1f} s" for seconds in [total, *shares, until_returned, check])
        lines.append(f"| {nodes} | `{command}` | {cells} | {floor:.2f} |")
    return lines


def floor_table(results: Results, rounds: list[dict[str, float]]) -> str:
    if not rounds:
        return ""
    lines = ["", "| With the settings of | A bare API server is ready | Range | With the idle check | Of kubeadm's time |"]
    lines.append("|---" * 5 + "|")
    for command in rounds[0]:
        times = [seconds[command] for seconds in rounds]
        shortest = median(times) + min(run.idle_check for run in results[1, command])
        share = shortest / middle(results[1, KUBEADM], lambda run: run.usable)
        spread = f"{min(times):.1f} to {max(times):.1f} s"
        lines.append(f"| `{command}` | {median(times):.1f} s | {spread} | {shortest:.1f} s | {share:.2f} |")
    return "\n".join(lines) + "\n"


def stage_ends(runs: list[Run]) -> list[float]:
    """Of the median run. A component that starts before the one above it gets a stage of no length."""
    run = sorted(runs, key=lambda run: run.usable)[len(runs) // 2]
    ends = [0.0]
    for moment in [*(run.started[name] for name in MILESTONES), run.usable]:
        ends.append(max(ends[-1], moment))
    return ends


def timeline(results: Results) -> str:
    rows = {key: stage_ends(runs) for key, runs in results.items()}
    scale = WIDTH / max(ends[-1] for ends in rows.values())
    shapes, x = [], 12
    for stage, colour in STAGES.items():
        shapes.append(f'<rect x="{x}" y="12" width="12" height="12" fill="{colour}"/>')
        shapes.append(f'<text x="{x + 17}" y="23">{stage}</text>')
        x += 40 + 7 * len(stage)
    y = 30
    for (nodes, command), ends in rows.items():
        y += ROW // 2 * (command == KUBEADM)
        shapes.append(f'<text x="12" y="{y + 14}">{nodes} node{"s" * (nodes > 1)}</text>')
        shapes.append(f'<text x="80" y="{y + 14}">{command}</text>')
        for (start, end), colour in zip(pairwise(ends), STAGES.values(), strict=True):
            place = f'x="{LEFT + start * scale:.1f}" y="{y}" width="{(end - start) * scale:.1f}" height="18"'
            shapes.append(f'<rect {place} fill="{colour}"/>')
        shapes.append(f'<text x="{LEFT + ends[-1] * scale + 6:.1f}" y="{y + 14}">{ends[-1]:.1f} s</text>')
        y += ROW
    size = f'width="{LEFT + WIDTH + 60}" height="{y + 6}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
