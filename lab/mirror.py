"""Serves what mirror-install built as upstream's hosts would, under any version: mirror.py DIR PORT [--trouble N].

http://127.0.0.1:PORT is for both CAREEN_MIRROR and CAREEN_REGISTRY_MIRROR. It redirects to a second host for public
content, and its tokens last five seconds. Images under private/ need the login me:s3cret. As a proxy, it refuses every
tunnel. Each request is a line on standard output.
"""

import argparse
import base64
import functools
import hashlib
import itertools
import json
import re
import socket
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

STORAGE = "127.0.0.2"
TOKEN_SECONDS = 5
SLOW_SECONDS = 7
LOGIN = "Basic " + base64.b64encode(b"me:s3cret").decode()
GITHUB = r"/github\.com/{}/releases/download/v(?P<version>(?P<major>\d+)\.\d+\.\d+)/"
# A folder, the file's name there and here, its checksum file's name, and that file's form.
RELEASES = [
    *((r"/dl\.k8s\.io/release/v[\d.]+/bin/linux/amd64/", name, name, f"{name}.sha256", "{sum}")
      for name in ("kubelet", "kubectl")),
    (GITHUB.format("containerd/containerd"), "containerd-static-{version}-linux-amd64.tar.gz", "containerd-{major}",
     "{name}.sha256sum", "{sum}  {name}\n"),
    (GITHUB.format("containernetworking/plugins"), "cni-plugins-linux-amd64-v{version}.tgz", "cni-plugins",
     "{name}.sha256", "{sum}  {name}\n"),
    (GITHUB.format("opencontainers/runc"), "runc.amd64", "runc", "runc.sha256sum",
     "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{other}  runc.arm64\n{sum}  {name}\n-----BEGIN PGP SIGNATURE-----\n"),
    (GITHUB.format("rootless-containers/slirp4netns"), "slirp4netns-x86_64", "slirp4netns", "SHA256SUMS",
     "{other}  slirp4netns-aarch64\n{sum}  {name}\n"),
]


@functools.cache
def checksum(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    content: Path
    trouble_every = 0
    answers = itertools.count(1)
    large_answers = itertools.count()

    def do_GET(self) -> None:
        path, (host, port) = urlsplit(self.path).path, self.connection.getsockname()
        login = self.headers.get("Authorization", "")
        body = self.image_part(path) if path.startswith("/v2/") else self.release_file(path)
        if host == STORAGE:
            # As S3 does for a signed URL.
            self.answer(400 if login else 200, body or b"")
        elif path == "/token":
            is_allowed = "private" not in self.path or login == LOGIN
            self.answer(200 if is_allowed else 401, json.dumps({"token": str(time.time()) * is_allowed}).encode())
        elif path.startswith("/v2/") and not self.is_fresh(login):
            scope = "repository:" + re.sub("^/v2/|/(manifests|blobs)/.*", "", path) + ":pull"
            challenge = f'Bearer realm="http://{host}:{port}/token",service="mirror",scope="{scope}"'
            self.answer(401, b"{}", {"WWW-Authenticate": challenge})
        elif body is None:
            self.answer(404, b"not found")
        elif path.startswith("/v2/private/"):
            # Nodes pull these, and reach only the loopback address that was declared to them.
            self.answer(200, body)
        else:
            self.answer(307, b"", {"Location": f"http://{STORAGE}:{port}{path}?signature=s3cret"})

    do_HEAD = do_GET

    def do_POST(self) -> None:
        # As a token service without OAuth answers, after which containerd 1 asks with GET.
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer(404, b"not found")

    def do_CONNECT(self) -> None:
        self.answer(502, b"")

    @staticmethod
    def is_fresh(login: str) -> bool:
        issued = re.fullmatch(r"Bearer (\d+\.\d+)", login)
        return issued is not None and time.time() - float(issued[1]) < TOKEN_SECONDS

    def image_part(self, path: str) -> bytes | None:
        found = re.fullmatch(r"/v2/(?:private/|coredns/)?([\w-]+)/(?:manifests|blobs)/((sha256:)?[\w.-]+)", path)
        if not found or not (image_list := self.content / "lists" / found[1]).is_file():
            return None
        is_list = not found[3] or found[2] == f"sha256:{checksum(image_list)}"
        file = image_list if is_list else self.content / "blobs" / found[2]
        return file.read_bytes() if file.is_file() else None

    def release_file(self, path: str) -> bytes | None:
        for folder, name, own_name, checksum_name, form in RELEASES:
            if found := re.fullmatch(folder + "(?P<file>[^/]+)", path):
                name, file = name.format_map(found), self.content / "files" / own_name.format_map(found)
                if found["file"] == name:
                    return file.read_bytes()
                if found["file"] == checksum_name.format(name=name):
                    return form.format(sum=checksum(file), name=name, other="0" * 64).encode()
        return None

    def answer(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        headers = dict(headers or {})
        if status == 200 and "/manifests/" in self.path:
            headers["Content-Type"] = json.loads(body)["mediaType"]
            headers["Docker-Content-Digest"] = "sha256:" + hashlib.sha256(body).hexdigest()
        if status == 200 and (wanted := re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))):
            headers["Content-Range"] = f"bytes {wanted[1]}-{len(body) - 1}/{len(body)}"
            status, body = 206 if int(wanted[1]) < len(body) else 416, body[int(wanted[1]):]
        turn, rest = divmod(next(self.answers), self.trouble_every or 1 << 62)
        # By turn alone, every download may happen to go through whole.
        if self.trouble_every and self.command == "GET" and len(body) > 1 << 20 and next(self.large_answers) < 2:
            rest = 0
        # A node's pull is containerd's, and the kubelet would wait for minutes before it tried again.
        is_spared = rest or "private" in self.path or self.command == "POST"
        # A large answer is always cut rather than slow, so that downloads are sure to be.
        trouble = "" if is_spared else "cut" if turn % 2 or len(body) > 1 << 20 else "slow"
        print(f"{self.command} {self.path} {status} {trouble}\n", end="", flush=True)
        if trouble == "slow":
            time.sleep(SLOW_SECONDS)
        if trouble != "cut" or body:
            self.send_response_only(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body[:len(body) // 2] if trouble == "cut" else body)
        if trouble == "cut":
            # With no time to linger, closing sends a reset.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", type=Path)
    parser.add_argument("port", type=int)
    parser.add_argument("--trouble", type=int, default=0, help="make one answer in this many slow, or cut it")
    options = parser.parse_args()
    Handler.content, Handler.trouble_every = options.lab / "mirror", options.trouble
    ThreadingHTTPServer.request_queue_size = 128
    storage, front = (ThreadingHTTPServer((host, options.port), Handler) for host in (STORAGE, "127.0.0.1"))
    threading.Thread(target=storage.serve_forever, daemon=True).start()
    front.serve_forever()


if __name__ == "__main__":
    main()
