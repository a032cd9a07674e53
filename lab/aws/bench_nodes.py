"""The body of `scripts/bench-cloud-controller`: bench_nodes.py CAREEN KUBECTL COUNT, with `KUBECONFIG` set."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

ACCOUNT = "100000000001"
IMAGE = "ami-12c6146b"
MINUTES_AT_REST = 3
TAINT = {"key": "node.cloudprovider.kubernetes.io/uninitialized", "value": "true", "effect": "NoSchedule"}


class StandIn:
    def __init__(self) -> None:
        command = [sys.executable, str(Path(__file__).with_name("server.py"))]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.url = self.read_line().strip()

    def read_line(self) -> str:
        assert self.process.stdout
        return str(self.process.stdout.readline())

    def order(self, **order: object) -> Any:
        print(json.dumps({"account": ACCOUNT, **order}), file=self.process.stdin, flush=True)
        return json.loads(self.read_line())


def run_instances(aws: StandIn, count: int) -> list[str]:
    tags = [{"ResourceType": "instance", "Tags": [{"Key": "kubernetes.io/cluster/bench", "Value": "owned"}]}]
    aws.order(call=["ec2:RunInstances", {"ImageId": IMAGE, "MinCount": 1, "MaxCount": 1, "TagSpecifications": tags}])
    aws.order(notes={"copies": count}, take_calls=True)
    return [f"i-{n:017x}" for n in range(count)]


def node(name: str) -> str:
    """With as many images as a kubelet lists, which are most of a real node's size."""
    images = [{"names": [f"registry.example/image-{n}@sha256:{n:064}"], "sizeBytes": n} for n in range(50)]
    status = {"conditions": [{"type": "Ready", "status": "True"}], "images": images}
    head = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}
    return json.dumps({**head, "spec": {"taints": [TAINT]}, "status": status})


def start_controller(careen: str, url: str) -> subprocess.Popen[bytes]:
    config = Path(os.environ["KUBECONFIG"]).with_name("cloud.conf")
    config.write_text("[Global]\nKubernetesClusterID=bench\nRegion=us-east-1\n")
    environment = {"KUBECONFIG": os.environ["KUBECONFIG"], "CAREEN_OFFLINE": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    environment |= {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": f"TEST{ACCOUNT}", "AWS_SECRET_ACCESS_KEY": "dummy"}
    flags = [f"--cloud-config={config}", "--health-address=0", "--metrics-address=0"]
    return subprocess.Popen([careen, "aws", "cloud-controller", *flags], env=environment)


def main(careen: str, kubectl: str, count: str) -> None:
    aws = StandIn()
    nodes = "\n".join(map(node, run_instances(aws, int(count))))
    subprocess.run([kubectl, "create", "--validate=false", "-f-"], input=nodes, text=True, check=True, stdout=DEVNULL)
    began, controller = time.monotonic(), start_controller(careen, aws.url)
    try:
        waiting = [kubectl, "get", "--raw", "/api/v1/nodes?limit=1&labelSelector=!topology.kubernetes.io/zone"]
        while json.loads(subprocess.check_output(waiting))["items"] and controller.poll() is None:
            time.sleep(5)
        calls = len(aws.order(take_calls=True))
        print(f"{count} nodes set up after {time.monotonic() - began:.0f} s, with {calls} calls")
        for minute in range(1, MINUTES_AT_REST + 1):
            time.sleep(60)
            print(f"minute {minute} at rest: {len(aws.order(take_calls=True))} calls", flush=True)
        if controller.poll() is not None:
            sys.exit("the controller has ended")
        peak = Path(f"/proc/{controller.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        print(f"peak RSS {int(peak) * 1024 / 1e6:.0f} MB")
    finally:
        controller.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
