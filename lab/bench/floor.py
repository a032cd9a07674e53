"""The least that a start can take: a kubelet with only etcd and the API server, from kubeadm's files, and no careen."""

import ctypes
import json
import os
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection
from pathlib import Path

from contenders import LAB, call
from processes import in_cgroup, now

HOOKS_THAT_SLEEP = ["rbac/bootstrap-roles", "scheduling/bootstrap-system-priority-classes"]
READY_AGAIN = "/readyz?" + "&".join(f"exclude=poststarthook/{hook}" for hook in HOOKS_THAT_SLEEP)
ROOMY_HEAP = "extraEnvs: [{name: GOGC, value: '300'}]"
ETCD_FLAGS = {"unsafe-no-fsync": "true", "heartbeat-interval": "20", "election-timeout": "100"}
LIMIT_SECONDS = 60
# With no static pod yet, the kubelet's first start only makes the keys that it serves with.
PREPARE = """
cat >/root/config.yaml; phase() { kubeadm init phase "$@" --config /root/config.yaml; }
phase certs all; phase kubeconfig all; phase kubelet-start
until [ -e /var/lib/kubelet/pki/kubelet.key ]; do sleep 0.1; done; systemctl -q disable --now kubelet
phase etcd local; phase control-plane apiserver
"""
AS_ON_LOCAL_NODES = r"""
sed -i 's/^cgroupDriver:.*/cgroupDriver: cgroupfs\noomScoreAdj: 0/' /var/lib/kubelet/config.yaml
sed -i 's/SystemdCgroup = true/SystemdCgroup = false/' /etc/containerd/config.toml; systemctl restart containerd
"""


def local_config() -> str:
    """With those settings of a local cluster that shorten the start."""
    flags = json.dumps([{"name": name, "value": value} for name, value in ETCD_FLAGS.items()])
    added = f"    extraArgs: {flags}\n    {ROOMY_HEAP}\nencryptionAlgorithm: ECDSA-P256\napiServer: {{{ROOMY_HEAP}}}\n"
    return (LAB / "kubeadm.yaml").read_text().replace("networking:", f"{added}networking:")


def time_of_answer(path: str) -> float:
    """Moves this thread to the hosts' network."""
    with Path(f"/run/netns/{os.environ['LAB']}-switch").open() as switch:
        if ctypes.CDLL(None, use_errno=True).setns(switch.fileno(), 0) != 0:
            raise OSError(ctypes.get_errno(), "could not enter the hosts' network")
    keys = Path(call(LAB / "host", "root", "1").strip(), "etc/kubernetes/pki")
    context = ssl.create_default_context(cafile=keys / "ca.crt")
    context.load_cert_chain(keys / "floor.pem")
    api, deadline = HTTPSConnection("192.0.2.1:6443", context=context, timeout=5), now() + LIMIT_SECONDS
    while now() < deadline:
        try:
            api.request("GET", path)
            if api.getresponse().read() == b"ok":
                return now()
        except OSError:
            api.close()
        time.sleep(0.02)
    raise SystemExit(f"the API server did not pass {path}")


def seconds_until(path: str) -> float:
    """From the start of the kubelet's process."""
    os.sync()
    call(LAB / "host", "exec", "1", "systemctl", "start", "kubelet")
    with ThreadPoolExecutor(1) as thread:
        end = thread.submit(time_of_answer, path).result()
    return end - next(it.started for it in in_cgroup(f"/{os.environ['LAB']}-host") if it.name == "kubelet")


def measure(installed_lab: Path) -> dict[str, float]:
    """For each command, with its settings. A clone has its data, and need not wait for the hooks that sleep."""
    os.environ["LAB"], host, seconds = f"floor{os.getpid()}", LAB / "host", {}
    identity = "sed -n 's/.*client-.*-data: //p' super-admin.conf | while read -r it; do echo $it | base64 -d; done"
    for command, config, tuning in [
        ("careen init", (LAB / "kubeadm.yaml").read_text(), ""),
        ("careen up", local_config(), AS_ON_LOCAL_NODES),
    ]:
        call(host, "switch", "up")
        try:
            call(host, "up", installed_lab, "1")
            script = f"{PREPARE}{tuning}cd /etc/kubernetes; {identity} >pki/floor.pem"
            call(host, "exec", "1", "bash", "-ec", script, feed=config)
            seconds[command] = seconds_until("/readyz")
            if tuning:
                call(host, "reboot", installed_lab, "1")
                seconds["careen up --snapshot"] = seconds_until(READY_AGAIN)
        finally:
            call(host, "switch", "down")
    return seconds
