"""Boots a blank `lab/host` for each of an account's instances, and plays what is around them.

That is their metadata, SSM, the console, their volumes, the VPC's routes and security groups, ECR and the load
balancers. All of it is on the lab's own network, so the VPC must be 192.0.2.0/24, and each instance must be told of the endpoints there.
"""
# mypy: disable-error-code="import-not-found"

import base64
import contextlib
import ctypes
import json
import os
import socket
import subprocess
import tempfile
import threading
import traceback
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import firewalls
import registry
from alb_proxy import Proxy
from alb_targets import passes_check
from calls import LOCK, Call, Forward, Reply, account, json_reply, xml_reply
from moto.backends import get_backend
from moto.moto_server.werkzeug_app import MotoRequestHandler
from rules import rule
from werkzeug.serving import make_server

REGION, SWITCH = "us-east-1", "192.0.2.254"
API_PORT, AWS_PORT, METADATA_PORT, REGISTRY_PORT = 6443, 4566, 4567, 4568
HOST = Path(__file__).parents[1] / "host"
CLONE_NEWNET = 0x40000000
STRIP = """systemctl disable -q --now containerd kubelet; umount -l /usr/local/{bin,lib} /opt/cni/bin /images
rm -r /etc/systemd/system/{containerd,kubelet}.service /etc/{containerd,cni} /var/lib/containerd/*
systemctl daemon-reload; sysctl -qw net.ipv4.ip_forward=0"""
# The lab has no DNS and no CA for ECR's name.
FIND_ECR = """mkdir -p /etc/containerd/certs.d/{0}; echo '[host."http://{1}:{2}"]' >/etc/containerd/certs.d/{0}/hosts.toml"""


def in_background(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def number_of(instance: Any) -> str:
    return str(instance.private_ip_address).rpartition(".")[2]


class Machines:
    """`hosts` has the number of each instance's host, and `disks` the loop device of each volume."""

    of: ClassVar[dict[str, "Machines"]] = {}

    @classmethod
    def obey(cls, number: str, order: dict[str, str] | None, application: Any) -> list[Any]:
        """An order has the `lab`'s name and its `folder`. Without one, all is taken down."""
        if order:
            cls.of[number] = cls(number, order["lab"], order["folder"], application)
        else:
            cls.of.pop(number).stop()
        return []

    def __init__(self, number: str, lab: str, folder: str, application: Any) -> None:
        self.number, self.lab, self.folder, self.notes = number, lab, folder, account(number).notes
        self.hosts: dict[str, str] = {}
        self.disks: dict[str, str] = {}
        self.routes: dict[str, str] = {}
        self.rulesets: dict[str, str] = {}
        self.commands: dict[str, dict[str, str]] = {}
        self.healthy: set[str] = set()
        self.ended = threading.Event()
        self.notes["balancer_address"] = SWITCH
        self.host("switch", "up").check_returncode()
        in_background(self.serve, application).join()
        self.follower = in_background(self.follow)

    def backend(self, service: str) -> Any:
        return get_backend(service)[self.number]["aws" if service in ("iam", "sts") else REGION]

    def host(self, *arguments: str, script: str | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run([HOST, *arguments], env={**os.environ, "LAB": self.lab}, input=script or "", check=False,
                              capture_output=True, text=True, errors="replace")

    def on(self, instance: str, script: str) -> subprocess.CompletedProcess[str]:
        return self.host("exec", self.hosts[instance], "bash", "-c", script)

    def stop(self) -> None:
        self.ended.set()
        self.follower.join()
        self.proxy.stop()
        self.host("switch", "down")
        for device in self.disks.values():
            subprocess.run(["losetup", "--detach", device], check=False)

    def serve(self, application: Any) -> None:
        """A thread's network namespace is its own, and its children's."""
        with open(f"/run/netns/{self.lab}-switch", "rb") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
        images = partial(registry.serve, self.number, Path(self.folder) / "images/busybox.tar")
        for port, app in ((AWS_PORT, application), (METADATA_PORT, self.metadata), (REGISTRY_PORT, images)):
            in_background(make_server(SWITCH, port, app, threaded=True, request_handler=MotoRequestHandler).serve_forever)
        in_background(self.balance, socket.create_server((SWITCH, API_PORT)))
        in_background(self.check_health)
        self.proxy = Proxy(self.number, SWITCH)

    def running(self) -> list[Any]:
        return [one for one in self.backend("ec2").all_instances() if one.state == "running"]

    def follow(self) -> None:
        while not self.ended.wait(0.3):
            try:
                self.catch_up()
            except Exception:  # noqa: BLE001
                traceback.print_exc()

    def catch_up(self) -> None:
        for instance in [instance for instance, number in self.hosts.items() if self.host("root", number).returncode]:
            with LOCK:
                # It has turned itself off, and its group notices.
                if any(one.id == instance for one in self.running()):
                    self.backend("autoscaling").terminate_instance(instance, False)
        with LOCK:
            running = {one.id: one for one in self.running()}
            routes = [route for table in self.backend("ec2").route_tables.values() for route in table.routes]
            hops = {it.destination_cidr_block: it.instance or it.interface for it in routes if it.instance or it.interface}
            volumes = [volume for volume in self.backend("ec2").volumes.values() if volume.attachment]
            attached = [(it.id, it.attachment.instance.id) for it in volumes if it.attachment.device == "/dev/xvdf"]
            rulesets = {one.id: firewalls.ruleset(self.backend("ec2"), one, SWITCH) for one in running.values()}
        for instance in self.hosts.keys() - running.keys():
            self.host("down", self.hosts.pop(instance))
        for instance in self.hosts:
            self.shield(instance, rulesets[instance])
        for instance in running.keys() - self.hosts.keys():
            self.boot(running[instance], rulesets[instance])
        for volume, instance in attached:
            if instance in self.hosts:
                self.plug(volume, instance)
        for destination, hop in hops.items():
            if self.routes.get(destination) != hop.id:
                self.on_switch("route", "replace", destination, "via", hop.private_ip_address)
                self.routes[destination] = hop.id

    def on_switch(self, *arguments: str) -> None:
        subprocess.run(["ip", "-n", f"{self.lab}-switch", *arguments], check=True)

    def shield(self, instance: str, ruleset: str) -> None:
        if self.rulesets.get(instance) != ruleset:
            load = ["ip", "netns", "exec", f"{self.lab}-host{self.hosts[instance]}", "nft", "-f", "-"]
            subprocess.run(load, input=ruleset, text=True, check=True)
            self.rulesets[instance] = ruleset

    def boot(self, instance: Any, ruleset: str) -> None:
        number, user_data = number_of(instance), base64.b64decode(str(instance.launched_with["UserData"])).decode()
        assert f"http://{SWITCH}:{METADATA_PORT}" in user_data, "it would ask the real metadata address"
        booted = self.host("up", self.folder, number)
        assert booted.returncode == 0, booted.stderr
        self.hosts[instance.id] = number
        # Only the VPC's routes lead to pods here.
        self.on_switch("route", "delete", f"10.244.{number}.0/24")
        self.on_switch("neighbour", "flush", "all")
        self.routes.clear()
        self.shield(instance.id, ruleset)
        self.on(instance.id, STRIP).check_returncode()
        self.on(instance.id, FIND_ECR.format(f"{self.number}.dkr.ecr.{REGION}.amazonaws.com", SWITCH, REGISTRY_PORT)).check_returncode()
        run = "cat >/root/user-data; chmod +x /root/user-data; systemd-run -q -p StandardOutput=append:{} /root/user-data"
        self.host("exec", number, "bash", "-c", run.format("/var/log/cloud-init-output.log"), script=user_data)

    def plug(self, volume: str, instance: str) -> None:
        path = f"dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{volume.replace('-', '')}"
        node = Path(self.host("root", self.hosts[instance]).stdout.strip() or "/nowhere") / path
        if node.exists() or not node.parents[2].exists():
            return
        if volume not in self.disks:
            with tempfile.NamedTemporaryFile() as content:
                content.truncate(1 << 30)
                self.disks[volume] = subprocess.check_output(["losetup", "--find", "--show", content.name], text=True).strip()
        node.parent.mkdir(parents=True, exist_ok=True)
        device = os.stat(self.disks[volume])
        os.mknod(node, device.st_mode, device.st_rdev)

    def metadata(self, environ: dict[str, Any], start_response: Any) -> list[bytes]:
        """Only version 2, and only for the instance that asks."""
        with LOCK:
            (instance,) = [one for one in self.running() if one.private_ip_address == environ["REMOTE_ADDR"]]
            role, path = instance.launched_with["IamInstanceProfile"]["Name"], environ["PATH_INFO"]
            answers = {"instance-id": instance.id, "placement/availability-zone": instance.placement.zone,
                       "placement/region": REGION, "iam/security-credentials/": role}
            if path.endswith(f"/{role}"):
                arn = f"arn:aws:iam::{self.number}:role/{role}"
                keys = self.backend("sts").assume_role(REGION, instance.id, arn, None, 21600, None)
                answers[f"iam/security-credentials/{role}"] = json.dumps({
                    "Code": "Success", "AccessKeyId": keys.access_key_id, "SecretAccessKey": keys.secret_access_key,
                    "Token": keys.session_token, "Expiration": keys.expiration.strftime("%Y-%m-%dT%H:%M:%SZ"),
                }, indent=2)
        body = answers.get(path.removeprefix("/latest/meta-data/"))
        if (environ["REQUEST_METHOD"], path) == ("PUT", "/latest/api/token"):
            body = instance.id
        elif environ.get("HTTP_X_AWS_EC2_METADATA_TOKEN") != instance.id:
            body = None
        start_response("200 OK" if body else "404 Not Found", [("x-aws-ec2-metadata-token-ttl-seconds", "21600")])
        return [(body or "").encode()]

    def check_health(self) -> None:
        while not self.ended.wait(1):
            with LOCK:
                groups = [group for group in self.backend("elbv2").target_groups.values() if group.port == API_PORT]
                checks = [(str(it["Id"]), group) for group in groups for it in group.targets.values()]
            self.healthy = {target for target, group in checks if passes_check(group, target, API_PORT)}

    def balance(self, listener: socket.socket) -> None:
        while True:
            in_background(self.forward, *listener.accept())

    def forward(self, client: socket.socket, peer: tuple[str, int]) -> None:
        with LOCK:
            groups = [group for group in self.backend("elbv2").target_groups.values() if group.port == API_PORT]
            # With its own address as the source, a target's answer would never pass the load balancer.
            hides = all(group.attributes.get("preserve_client_ip.enabled") == "false" for group in groups)
            targets = [str(it["Id"]) for group in groups for it in group.targets.values() if hides or it["Id"] != peer[0]]
            balancers = [it for it in self.backend("elbv2").load_balancers.values() if it.name.startswith("careen-")]
            is_admitted = any(firewalls.balancer_admits(self.backend("ec2"), it, peer[0], API_PORT) for it in balancers)
        with client:
            # With no healthy target, AWS sends to all.
            for target in sorted(targets, key=lambda it: it not in self.healthy) if is_admitted else []:
                with contextlib.suppress(OSError), socket.create_connection((target, API_PORT), 1) as server:
                    server.settimeout(None)
                    in_background(copy, client, server)
                    copy(server, client)
                    return

    def run_command(self, command: dict[str, str], instance: str, script: str) -> None:
        done = self.on(instance, script)
        command.update(StandardOutputContent=done.stdout[:24000], StandardErrorContent=done.stderr[:8000])
        command["StatusDetails"] = "Failed" if done.returncode else "Success"


def copy(source: socket.socket, target: socket.socket) -> None:
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


@rule("ssm:SendCommand")
def a_command_runs_on_its_instance(call: Call, _: Forward) -> Reply:
    """The note `ssm_down` lists the instances whose agent does not run."""
    machines, (instance,) = Machines.of.get(call.account_id), call.params["InstanceIds"]
    if machines is None or instance not in machines.hosts or instance in call.account.notes.get("ssm_down", []):
        return call.error("InvalidInstanceId", "Instances not in a valid state for account")
    command_id = str(uuid.uuid4())
    machines.commands[command_id] = {"StatusDetails": "InProgress"}
    in_background(machines.run_command, machines.commands[command_id], instance, "\n".join(call.params["Parameters"]["commands"]))
    return json_reply({"Command": {"CommandId": command_id}})


@rule("ssm:GetCommandInvocation")
def a_command_s_output_is_cut(call: Call, _: Forward) -> Reply:
    return json_reply(Machines.of[call.account_id].commands[call.params["CommandId"]])


@rule("ec2:GetConsoleOutput")
def the_console_is_the_host_s(call: Call, forward: Forward) -> Reply:
    machines, instance = Machines.of.get(call.account_id), call.params["InstanceId"]
    if machines is None or instance not in machines.hosts:
        return forward()
    text = machines.on(instance, "tail -c 64K /dev/console").stdout
    return xml_reply(call, f"<output>{base64.b64encode(text.encode()).decode()}</output>")
