//! Both tools on the same configurations. All that they leave on the host and in the cluster must agree, except for
//! what `deliberate.rs` lists.

mod deliberate;
mod snapshot;

use std::collections::BTreeSet;
use std::path::Path;

use self::snapshot::Snapshot;
use crate::harness::{DROP_IN, Host, Lab};
use crate::support::{attempt, eventually, installed};

const KUBEADM_1_33: &str = "/opt/kubeadm-1.33";
const ONLY_FILES: &str = "preflight,wait-control-plane,upload-config,upload-certs,mark-control-plane,bootstrap-token,\
                          kubelet-finalize,addon,show-join-command";
const ONLY_OBJECTS: &str =
    "preflight,certs,kubeconfig,etcd,control-plane,kubelet-start,wait-control-plane,kubelet-finalize,show-join-command";
const KINDS: &str = "configmaps,secrets,serviceaccounts,services,nodes,roles,rolebindings,clusterroles,\
                     clusterrolebindings,deployments,daemonsets";

/// A line of a configuration that starts so holds a command to run first.
const BEFORE: &str = "# before: ";

#[test]
fn both_tools_leave_the_same_files_and_objects() {
    let lab = Lab::new();
    let host = lab.boot(1);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/hosts/differential");
    let bench = Bench::prepare(&host, &folder);

    let (mut unexpected, mut seen) = (Vec::new(), BTreeSet::new());
    let configs = files(&folder.join("configs"));
    assert!(configs.len() >= 15);
    for (name, config) in configs {
        let judge = if config.contains("kubernetesVersion: v1.33") { KUBEADM_1_33 } else { "kubeadm" };
        let (theirs, ours) = (bench.run(judge, &config), bench.run(DROP_IN, &config));
        for key in theirs.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
            let [theirs, ours] = [&theirs, &ours].map(|side| side.get(key).map_or(deliberate::ABSENT, String::as_str));
            if theirs != ours {
                match deliberate::find(&name, key, theirs, ours) {
                    Some(index) => drop(seen.insert(index)),
                    None => unexpected.push(format!("{name}: {key}\n  kubeadm: {theirs}\n  careen:  {ours}")),
                }
            }
        }
    }
    assert!(unexpected.is_empty(), "{} differences:\n{}", unexpected.len(), unexpected.join("\n"));
    let stale = deliberate::ALL.iter().enumerate().filter(|(index, _)| !seen.contains(index));
    assert_eq!(stale.map(|(_, difference)| difference.key).collect::<Vec<_>>(), [""; 0], "these no longer differ");
}

/// The name and the content of each.
fn files(folder: &Path) -> BTreeSet<(String, String)> {
    let read = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), std::fs::read_to_string(entry.path()).unwrap())
    };
    std::fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap())).collect()
}

/// A host whose kubelet does nothing, and an API server without controllers, so that only the tools make changes.
struct Bench<'a> {
    host: &'a Host<'a>,
    /// The API server's own objects.
    built_in: BTreeSet<String>,
}

impl<'a> Bench<'a> {
    fn prepare(host: &'a Host<'a>, folder: &Path) -> Self {
        std::fs::copy(installed("CAREEN_TEST_LAB").join("1.33/bin/kubeadm"), host.path(KUBEADM_1_33)).unwrap();
        files(&folder.join("patches")).iter().for_each(|(name, text)| host.write(&format!("/patches/{name}"), text));
        host.run(include_str!("bench.sh"));
        eventually("the API server", || {
            let both = "kubectl --kubeconfig /bench/admin.conf get --raw /readyz \
                        && kubectl --kubeconfig /bench/admin.conf get service kubernetes";
            attempt(&mut host.command(both))
        });
        let empty = Self { host, built_in: BTreeSet::new() };
        Self { built_in: empty.objects().iter().map(snapshot::object_name).collect(), host }
    }

    fn run(&self, tool: &str, config: &str) -> Snapshot {
        let (host, root) = (self.host, self.host.path("/"));
        host.write("/bench/config.yaml", config);
        let setup: Vec<_> = config.lines().filter_map(|line| line.strip_prefix(BEFORE)).collect();
        host.run(&format!(
            "rm -rf /etc/kubernetes /var/lib/{{kubelet/*,etcd,careen}} /srv/*; cp -a /bench/users/* /etc; cd /bench\n{}",
            setup.join("\n")
        ));
        let before = snapshot::contents(&root);
        host.run(&format!("{tool} init --config /bench/config.yaml --skip-phases {ONLY_FILES}"));
        let mut found = snapshot::of_files(&root, &before);

        let node = config.lines().find_map(|line| line.strip_prefix("  name: ")).unwrap_or("host1");
        // With an external CA, kubeadm shares no keys, and insists that the kubeconfigs trust that CA.
        let has_key = found.keys().any(|key| key.ends_with("/pki/ca.key access"));
        let (share, authority) = if has_key { ("--upload-certs", "") } else { ("", "/etc/kubernetes/pki/ca.crt") };
        host.run(&format!(
            "trusted=$(cat {authority} /bench/server.crt | base64 -w0)
             sed \"s|-data: .*|-data: $trusted|\" /bench/admin.conf | tee /etc/kubernetes/{{,super-}}admin.conf
             sed s/NAME/{node}/g /bench/node.json | kubectl create -f -
             {tool} init --config /bench/config.yaml {share} --skip-phases {ONLY_OBJECTS}"
        ));
        let objects = self.objects();
        found.extend(snapshot::of_objects(&objects));
        host.write(
            "/bench/made.json",
            serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        );
        host.run("kubectl delete --wait=false -f /bench/made.json");
        found
    }

    fn objects(&self) -> Vec<serde_json::Value> {
        let list = self.host.run(&format!("kubectl --kubeconfig /bench/admin.conf get {KINDS} -A -o json"));
        let mut list: serde_json::Value = serde_json::from_str(&list).unwrap();
        let mut objects = std::mem::take(list["items"].as_array_mut().unwrap());
        objects.retain(|object| !self.built_in.contains(&snapshot::object_name(object)));
        objects
    }
}
