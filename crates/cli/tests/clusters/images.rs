//! `image load`, and a node that comes later, with a size.

use serde_json::json;

use crate::harness::{BUSYBOX, Sandbox, busybox_archive};
use crate::support::{attempt, succeeds};

/// Stand-ins, of which only Podman has the image. It calls it localhost/built:latest.
const ENGINES: [(&str, &str); 2] = [
    ("docker", "#!/bin/sh\necho 'No such image' >&2; exit 1"),
    (
        "podman",
        "#!/bin/sh\ncase $* in 'image inspect built:latest') ;; 'image save built:latest') cat built.tar ;; *) exit 125 ;; esac",
    ),
];

/// A Docker archive of busybox's layers and one more, which holds /version. The files of the former are zeros, so it
/// would show if they were sent.
const BUILD: &str = r#"
import hashlib, io, json, sys, tarfile
base = tarfile.open(sys.argv[1])
manifest = json.load(base.extractfile("manifest.json"))[0]
config, layers = json.load(base.extractfile(manifest["Config"])), [base.extractfile(it).read() for it in manifest["Layers"]]
def pack(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
top = pack({"version": sys.argv[2].encode()})
config["rootfs"]["diff_ids"].append("sha256:" + hashlib.sha256(top).hexdigest())
files = {f"{n}.tar": it for n, it in enumerate([bytes(len(it)) for it in layers] + [top])}
image = {"Config": "config.json", "RepoTags": ["localhost/built:latest"], "Layers": list(files)}
open("built.tar", "wb").write(pack(files | {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps([image]).encode()}))
"#;

#[test]
fn images_load_from_files_pipes_and_engines_and_reach_a_later_node_that_has_a_size() {
    let mut sandbox = Sandbox::new();
    ENGINES.iter().for_each(|(name, script)| sandbox.write(&format!("bin/{name}"), script));
    sandbox.variables.push(("PATH", format!("bin:{}", std::env::var("PATH").unwrap()).into()));
    let shell = |script: &str| {
        succeeds(sandbox.command("bash").args(["-ec", script, env!("CARGO_BIN_EXE_careen"), &busybox_archive()]), b"")
    };
    shell(
        r#"chmod +x bin/*; "$0" up -f <(echo '{apiVersion: careen.dev/v1alpha1, kind: Cluster, metadata: {name: images}}')"#,
    );
    sandbox.write("notes.tar", "not an archive");
    assert!(sandbox.careen_fails(2, "image load images notes.tar").contains("notes.tar"));
    assert!(sandbox.careen_fails(2, "image load images absent:1").contains("docker: No such image"));
    shell(
        r#"cat "$1" | "$0" image load images -; "$0" image load images - <"$1"; "$0" image load images <(gzip -1 <"$1")"#,
    );
    sandbox.assert_usable("images", "control-plane-1");

    let ctr = "ctr -n k8s.io images";
    let export = format!(
        "{ctr} tag {BUSYBOX} images.example/app:1 >&2; {ctr} export --skip-manifest-json - images.example/app:1 | gzip"
    );
    let archive = sandbox.careen_command("exec images control-plane-1 -- sh -ec").arg(export).output().unwrap();
    sandbox.write("app.tar.gz", archive.stdout);
    sandbox.on_node("images", "control-plane-1", &format!("{ctr} rm images.example/app:1"));
    for version in ["1", "2"] {
        succeeds(sandbox.command("python3").args(["-c", BUILD, &busybox_archive(), version]), b"");
        sandbox.careen("image load images app.tar.gz built");
    }
    let zeros = "ctr -n k8s.io content list -q | while read it; do ctr -n k8s.io content get $it | head -c 9 | od -An -tx1; done";
    assert!(!sandbox.on_node("images", "control-plane-1", zeros).contains("00 00 00 00 00 00 00 00 00"));

    let with_worker =
        |cpu| sandbox.cluster_file("images", json!({"workers": [{"resources": {"cpu": cpu, "memory": "600Mi"}}]}));
    with_worker("9999");
    assert!(sandbox.careen_fails(2, "up -f cluster.yaml").contains("worker-1 would be larger than this machine"));
    with_worker("1");
    sandbox.careen("up -f cluster.yaml");
    for (name, image) in [("app", "images.example/app:1"), ("built", "built")] {
        sandbox.pod(
            name,
            "sleep 1000",
            json!({"nodeName": "worker-1"}),
            json!({"image": image, "imagePullPolicy": "Never"}),
        );
        sandbox.wait_for_pod(name);
    }
    assert_eq!(sandbox.in_pod("built", "cat /version").unwrap(), "2");

    let size = sandbox.kubectl("get node worker-1 -o jsonpath={.status.capacity.cpu},{.status.capacity.memory}");
    assert_eq!((size.as_str(), sandbox.in_pod("app", "nproc").unwrap().as_str()), ("1,600Mi", "1\n"));
    // Outside any pod, so that it is the node's own limit that ends it.
    let fill = |size| {
        attempt(&mut sandbox.careen_command(&format!(
            "exec images worker-1 -- choom -n 1000 -- dd if=/dev/zero of=/dev/null bs={size} count=1"
        )))
    };
    assert!(fill("100M").is_ok() && fill("700M").is_err());
}
