"""Packs real programs in the shapes that upstream publishes, for mirror.py: mirror_content.py DIR.

DIR/mirror/files has the release files, blobs has layers and manifests by digest, and lists has a manifest list for each
image. The shapes follow each project's build files.
"""

import gzip
import hashlib
import io
import json
import shutil
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from images import BIND_CAPABILITY, with_libraries

DOCKER = "application/vnd.docker"
SEARCH_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NONROOT = 65532
IPTABLES_WRAPPER = b"""#!/bin/sh
mode=nft
case $(/usr/sbin/xtables-nft-multi iptables-save -t mangle 2>/dev/null) in
  *KUBE-IPTABLES-HINT*) ;;
  *) case $(/usr/sbin/xtables-legacy-multi iptables-save 2>/dev/null) in *KUBE-IPTABLES-HINT*) mode=legacy ;; esac ;;
esac
exec "/usr/sbin/xtables-$mode-multi" "${0##*/}" "$@"
"""


@dataclass
class Link:
    target: str


@dataclass
class Folder:
    mode: int
    owner: int = 0


@dataclass
class Capable:
    """A program that may bind low ports."""

    source: Path


Tree = dict[str, Path | bytes | Link | Folder | Capable]


def pack(tree: Tree, prefix: str = "") -> bytes:
    parents: Tree = {str(parent): Folder(0o755) for name in tree for parent in PurePosixPath(name).parents[:-1]}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in sorted((parents | tree).items()):
            entry, data = tarfile.TarInfo(prefix + name.lstrip("/")), b""
            entry.mode = 0o755
            match content:
                case Link(target):
                    entry.type, entry.linkname = tarfile.SYMTYPE, target
                case Folder(mode, owner):
                    entry.type, entry.mode, entry.uid, entry.gid = tarfile.DIRTYPE, mode, owner, owner
                case Capable(source):
                    entry.pax_headers, data = BIND_CAPABILITY, source.read_bytes()
                case Path():
                    data = content.read_bytes()
                case bytes():
                    data = content
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def compress(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=1, mtime=0)


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def write_image(out: Path, name: str, layers: list[Tree], settings: dict[str, object]) -> None:
    def blob(kind: str, data: bytes) -> dict[str, object]:
        (out / "blobs" / digest(data)).write_bytes(data)
        return {"mediaType": f"{DOCKER}.{kind}", "size": len(data), "digest": digest(data)}

    def document(kind: str, **fields: object) -> bytes:
        return json.dumps({"schemaVersion": 2, "mediaType": f"{DOCKER}.{kind}", **fields}, indent=3).encode()

    tars = [pack(layer) for layer in layers]
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": [SEARCH_PATH], "User": "0", "WorkingDir": "/", **settings},
        "rootfs": {"type": "layers", "diff_ids": [digest(tar) for tar in tars]},
    }
    kind = "distribution.manifest.v2+json"
    ours = blob(kind, document(kind, config=blob("container.image.v1+json", json.dumps(config).encode()),
                               layers=[blob("image.rootfs.diff.tar.gzip", compress(tar)) for tar in tars]))
    platforms = [("windows", "amd64")] * (name == "pause")
    platforms += [("linux", architecture) for architecture in ("arm64", "amd64", "ppc64le", "s390x")]
    # Only this machine's platform leads anywhere.
    choices = [ours | {"platform": {"architecture": architecture, "os": system}}
               | ({} if (system, architecture) == ("linux", "amd64") else {"digest": digest(architecture.encode())})
               for system, architecture in platforms]
    (out / "lists" / name).write_bytes(document("distribution.manifest.list.v2+json", manifests=choices))


def write_images(programs: Path, stand_in: Path, out: Path) -> None:
    def libraries(*sources: Path) -> Tree:
        found = with_libraries({f"program {source}": source for source in sources})
        return {name: source for name, source in found.items() if name.startswith("/")}

    control_plane = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"]
    distroless: Tree = {
        "/etc/passwd": f"root:x:0:0::/root:/sbin/nologin\nnonroot:x:{NONROOT}:{NONROOT}::/home/nonroot:/sbin/nologin\n".encode(),
        "/etc/group": f"root:x:0:\nnonroot:x:{NONROOT}:\n".encode(),
        "/etc/ssl/certs/ca-certificates.crt": Path("/etc/ssl/certs/ca-certificates.crt"),
        "/home/nonroot": Folder(0o700, NONROOT),
        "/root": Folder(0o700),
        "/run": Folder(0o755),
        "/tmp": Folder(0o1777),
    }
    # Upstream's programs are static, and these are not.
    base = distroless | libraries(*(programs / name for name in [*control_plane, "etcd", "coredns"]))
    runner: Tree = {"/go-runner": stand_in}
    for name in control_plane:
        program: Tree = {f"/usr/local/bin/{name}": Capable(programs / name) if name == "kube-apiserver" else programs / name}
        write_image(out, name, [base, runner, program], {"Entrypoint": ["/go-runner"]})

    tools = [Path("/usr/sbin", name) for name in ("nft", "xtables-nft-multi", "xtables-legacy-multi")]
    tools += [Path("/bin/dash"), *Path("/usr/lib/x86_64-linux-gnu/xtables").glob("*.so")]
    flattened = distroless | runner | libraries(programs / "kube-proxy", *tools)
    flattened |= {str(tool): tool for tool in [*tools, Path("/etc/protocols")]}
    flattened |= {"/bin/sh": Link("/bin/dash"), "/usr/sbin/iptables-wrapper": IPTABLES_WRAPPER}
    flattened |= {f"/usr/sbin/{family}{verb}": Link("/usr/sbin/iptables-wrapper")
                  for family in ("iptables", "ip6tables") for verb in ("", "-save", "-restore")}
    proxy: Tree = {"/usr/local/bin/kube-proxy": programs / "kube-proxy"}
    write_image(out, "kube-proxy", [flattened, proxy], {"Entrypoint": ["/go-runner"]})

    etcd: list[Tree] = [{"/usr/local/bin/etcd": stand_in, "/older/etcd": programs / "etcd"}]
    etcd += [{f"/usr/local/bin/{name}": programs / name} for name in ("etcdctl", "etcdutl")]
    write_image(out, "etcd", [base, *etcd], {"Cmd": ["/usr/local/bin/etcd"], "WorkingDir": "/var/lib/etcd/"})
    coredns: Tree = {"/coredns": Capable(stand_in), "/older/coredns": Capable(programs / "coredns")}
    write_image(out, "coredns", [base, coredns], {"Entrypoint": ["/coredns"], "User": "nonroot:nonroot"})
    write_image(out, "pause", [{"/pause": programs / "pause"}], {"Entrypoint": ["/pause"], "User": "65535:65535"})


def write_releases(programs: Path, work: Path, out: Path) -> None:
    newer, native = work / "unstable/usr", work / "native/usr/bin"
    for name, source in {"kubelet": programs / "kubelet", "kubectl": newer / "bin/kubectl", "runc": native / "runc",
                         "slirp4netns": native / "slirp4netns"}.items():
        shutil.copyfile(source if source.exists() else native.parent / "sbin" / name, out / name)
    for major, folder, unused in (("1", programs, ["stress", "shim", "shim-runc-v1"]), ("2", newer / "bin", ["stress"])):
        tree: Tree = {f"/bin/{name}": folder / name for name in ("containerd", "containerd-shim-runc-v2", "ctr")}
        tree |= {f"/bin/containerd-{name}": b"unused" for name in unused}
        (out / f"containerd-{major}").write_bytes(compress(pack(tree)))
    plugins: Tree = {f"/{plugin.name}": plugin for plugin in (newer / "lib/cni").iterdir()}
    plugins |= {"/": Folder(0o755), "/LICENSE": b"a licence", "/README.md": b"a text"}
    (out / "cni-plugins").write_bytes(compress(pack(plugins, "./")))


def main(lab: Path) -> None:
    mirror = lab / "mirror"
    for folder in ("files", "blobs", "lists"):
        (mirror / folder).mkdir()
    write_releases(lab / "bin", mirror / "work", mirror / "files")
    write_images(lab / "bin", mirror / "work/stand-in", mirror)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
