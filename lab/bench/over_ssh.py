"""Blank hosts to a usable cluster, and that cluster to the next minor: by careen, and by kubeadm over the same SSH."""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from contenders import LAB, call
from processes import busy_seconds

OLD, NEW = "1.33.4", "1.34.3"
OF_CONTROL_PLANES = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"]
PROXY = (LAB / "kubeadm.yaml").read_text().split("---\n")[-1]
# kubeadm's cluster gets the lab's own routes for its pods, and no balancer. Neither costs it any time.
SET_UP = """
cp -a /root/new/lib/libseccomp* /usr/local/lib/; ldconfig; mv /root/new/cni/* /opt/cni/bin/; mv /root/new/bin/* /usr/local/bin/
cp -a /root/kept/. /; sysctl -qw net.ipv4.ip_forward=1; systemctl daemon-reload; systemctl -q enable --now containerd kubelet
"""
IMPORT = 'for image in /root/new/images/*.tar; do ctr -n k8s.io images import "$image" & done; wait'
KEEP = "mkdir /root/kept; cp -a --parents /etc/{containerd,cni,systemd/system/{containerd,kubelet}.service} /root/kept"


@dataclass
class Site:
    careen: Path
    installed_lab: Path
    folder: Path

    def on_switch(self, *command: str | Path) -> list[str | Path]:
        return ["ip", "netns", "exec", f"{os.environ['LAB']}-switch", *command]

    def ssh_command(self, host: int, script: str) -> list[str | Path]:
        shared = ["-oControlMaster=auto", "-oControlPersist=20", f"-oControlPath={self.folder}/%n"]
        return self.on_switch("ssh", "-F", self.folder / "keys/ssh_config", *shared, f"host{host}", f"set -e; {script}")

    def ssh(self, host: int, script: str, feed: str = "") -> str:
        return call(*self.ssh_command(host, script), feed=feed)

    def stream(self, source: list[str | Path], host: int, script: str) -> None:
        with subprocess.Popen(source, stdout=subprocess.PIPE) as sender:
            subprocess.run(self.ssh_command(host, script), stdin=sender.stdout, stdout=subprocess.DEVNULL, check=True)

    def wait_until_usable(self, host: int) -> None:
        call(*self.on_switch(LAB / "usable", self.folder / "kubeconfig", "--node", f"host{host}", "--timeout", "300"))


def components(version: str) -> Path:
    return next(Path(os.environ["CAREEN_CACHE"], "components").glob(f"v{version}-*"))


def careen_up(site: Site, version: str, roles: list[str]) -> None:
    hosts = [{"address": f"host{number}", "role": role} for number, role in enumerate(roles, 1)]
    spec = {"kubernetesVersion": version, "provider": {"ssh": {"hosts": hosts, "configFile": "keys/ssh_config"}}}
    cluster = {"apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": "bench"}, "spec": spec}
    (site.folder / "cluster.yaml").write_text(f"{json.dumps(cluster)}\n---\n{PROXY}")
    up = site.on_switch(site.careen, "up", "-f", site.folder / "cluster.yaml", "--timings")
    with (site.folder.parent / "bench-ssh.log").open("a") as log:
        subprocess.run([*up, "--kubeconfig", site.folder / "kubeconfig"], stderr=log, check=True)


def send(site: Site, host: int, version: str, role: str) -> None:
    """The files that careen sends, with kubeadm in its place, and with the lab's images where kubeadm needs those."""
    kubeadm = site.installed_lab / ("1.33" if version == OLD else "")
    unneeded = ["slirp4netns"] + (["kubectl", *(f"{it}.tar" for it in OF_CONTROL_PLANES)] if role == "worker" else [])
    tar: list[str | Path] = ["tar", "-ch", *(f"--exclude={name}" for name in unneeded), "-C", components(version)]
    of_lab = ["images/coredns.tar", "images/pause.tar"]
    images = {f"images/{it.name}" for it in (components(version) / "images").iterdir()}.difference(of_lab)
    tar += ["bin", "cni", "lib", *images, "-C", kubeadm, "bin/kubeadm", "-C", site.installed_lab, *of_lab]
    site.stream(tar, host, "rm -rf /root/new; mkdir /root/new; tar -x -C /root/new")


def kubeadm_create(site: Site, version: str, roles: list[str]) -> None:
    config = (LAB / "kubeadm.yaml").read_text().replace(f"v{NEW}", f"v{version}")
    config = config.replace("networking:", "dns: {imageTag: v1.12.1}\nnetworking:")

    def prepare(host: int) -> None:
        send(site, host, version, roles[host - 1])
        site.ssh(host, f"{SET_UP}{IMPORT}")

    with ThreadPoolExecutor(len(roles)) as pool:
        list(pool.map(prepare, range(1, len(roles) + 1)))
        output = site.ssh(1, "cat >/root/init.yaml; kubeadm init --config /root/init.yaml --upload-certs", config)
        commands = re.findall(r"kubeadm join (?:.*\\\n)*.*", output)
        others = list(enumerate(roles, 1))[1:]
        workers = [pool.submit(site.ssh, host, commands[-1]) for host, role in others if role == "worker"]
        for host in (host for host, role in others if role != "worker"):
            site.ssh(host, commands[0])
        for worker in workers:
            worker.result()
    (site.folder / "kubeconfig").write_text(site.ssh(1, "cat /etc/kubernetes/admin.conf"))


def kubeadm_upgrade(site: Site, version: str, roles: list[str]) -> None:
    send(site, 1, version, roles[0])
    site.ssh(1, f"{IMPORT}; /root/new/bin/kubeadm upgrade apply --yes v{version}")
    site.ssh(1, "mv /root/new/bin/* /usr/local/bin/; systemctl restart containerd kubelet")
    version_of = "kubectl --kubeconfig /etc/kubernetes/admin.conf wait node/host1 --timeout=2m"
    site.ssh(1, f"{version_of} --for=jsonpath={{.status.nodeInfo.kubeletVersion}}=v{version}")


Step = Callable[[Site, str, list[str]], None]


@contextmanager
def blank_hosts(careen: Path, installed_lab: Path, count: int) -> Iterator[Site]:
    os.environ["LAB"] = f"ssh{os.getpid()}"
    with tempfile.TemporaryDirectory(dir=installed_lab.parent) as folder:
        os.environ["CAREEN_HOME"] = f"{folder}/home"
        call(LAB / "host", "switch", "up")
        try:
            for host in map(str, range(1, count + 1)):
                call(LAB / "host", "up", installed_lab, host)
                call(LAB / "host", "exec", host, "bash", "-ec", KEEP)
                call(LAB / "server", "start", installed_lab, host, f"{folder}/keys")
                call(LAB / "server", "blank", host)
            yield Site(careen, installed_lab, Path(folder))
        finally:
            call(LAB / "host", "switch", "down")


def measure(site: Site, step: Step, version: str, roles: list[str]) -> tuple[float, float]:
    """Seconds until a new pod on the last host uses DNS, and the processor seconds that the whole machine spent."""
    os.sync()
    start, busy = time.monotonic(), busy_seconds()
    step(site, version, roles)
    site.stream(["cat", site.installed_lab / "images/busybox.tar"], len(roles), "ctr -n k8s.io images import -")
    site.wait_until_usable(len(roles))
    return time.monotonic() - start, busy_seconds() - busy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--careen", type=Path, required=True)
    parser.add_argument("--lab", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=["careen", "kubeadm"])
    parser.add_argument("cases", nargs="*", default=["create", "upgrade"])
    options = parser.parse_args()
    tools: dict[str, tuple[Step, Step]] = {"kubeadm": (kubeadm_create, kubeadm_upgrade), "careen": (careen_up, careen_up)}
    tools = {name: steps for name, steps in tools.items() if options.only in (None, name)}
    for case in options.cases:
        roles = ["control-plane"] * 3 + ["worker"] if case == "create" else ["control-plane"]
        times: dict[str, list[float]] = {name: [] for name in tools}
        for name, (create, upgrade) in [*tools.items()] * options.rounds:
            with blank_hosts(options.careen, options.lab, len(roles)) as site:
                if case == "upgrade":
                    measure(site, create, OLD, roles)
                seconds, busy = measure(site, upgrade if case == "upgrade" else create, NEW, roles)
            print(f"{case}, {name}: {seconds:.1f} s, with {busy:.0f} processor seconds", flush=True)
            times[name].append(seconds)
        if not options.only:
            print(f"{case}: {statistics.median(times['careen']) / statistics.median(times['kubeadm']):.2f} of kubeadm's time")


if __name__ == "__main__":
    main()
