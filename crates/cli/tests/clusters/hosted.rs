//! Pods that host clusters, driven as the operator drives them. `test_clusters.rs` lends its management cluster.

use std::os::fd::AsFd;
use std::process::Command;
use std::time::Duration;

use careen_api::cluster::{ClusterFile, GATEWAY};
use careen_api::test_cluster::Hosted;
use careen_kube::{Client, direct_client_at};
use careen_provider_hosted::{Health, HostedCluster};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::harness::Sandbox;
use crate::leftovers::processes;
use crate::support::{eventually, succeeds};

pub(crate) const IMAGE: &str = concat!("localhost/careen:", env!("CARGO_PKG_VERSION"));
const MISSPELT_FLAG: &str = "---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer: {extraArgs: [{name: no-such-flag, value: a}]}";

/// It moves the calling thread to the network of the cluster's node, from where pods can be reached.
pub(crate) fn assert_that_broken_pods_say_why(sandbox: &Sandbox, cluster: &str) {
    let driver = Driver::on_node(sandbox, cluster);
    let usual = (Hosted { offline: true, image: Some(IMAGE.into()), ..Hosted::default() }, Duration::from_mins(5));
    let nowhere =
        (Hosted { node_selector: [("disk".into(), "gold".into())].into(), ..usual.0.clone() }, Duration::from_secs(3));
    let absent = (Hosted { image: Some("localhost/absent:1".into()), ..Hosted::default() }, usual.1);
    let cases = [
        ("flag", MISSPELT_FLAG, &usual, "unknown flag: --no-such-flag"),
        ("image", "", &absent, "failed to pull and unpack image"),
        ("node", "", &nowhere, "didn't match Pod's node affinity/selector"),
        ("version", "spec: {kubernetesVersion: '1.33.4'}", &usual, "--host-clusters --kubernetes-version v1.33.4"),
        ("mount", "spec: {provider: {local: {mounts: [{host: ., node: /a}]}}}", &usual, "mounts names files"),
    ];
    for (name, file, settings, _) in cases {
        driver.ensure(name, file, settings).unwrap();
    }
    for (name, file, settings, cause) in cases {
        driver.assert_breaks(name, file, settings, cause);
    }
    assert!(driver.dumped("flag", "*/kube-apiserver/*.log").contains("unknown flag: --no-such-flag"));
    assert!(driver.dumped("image", "*events.yaml").contains("localhost/absent:1"));

    // SIGTERM, to a pod whose node runs. The exec may be ended with the pod.
    let _ = sandbox.kubectl_command("exec flag-host -- sh -c").arg("kill 1").output();
    eventually("the pod to end", || {
        let phase = sandbox.kubectl("get pod flag-host -o jsonpath={.status.phase}");
        if phase == "Succeeded" { Ok(()) } else { Err(phase) }
    });
    driver.assert_breaks("flag", "", &usual, "the pod ended with code 0");
    assert!(driver.dumped("flag", "*pod.log").contains("Removing hosted"));
    sandbox.kubectl("delete pod flag-host");
    driver.assert_breaks("flag", "", &usual, "the pod flag-host was deleted or evicted");

    sandbox.kubectl("label namespace default pod-security.kubernetes.io/enforce=baseline");
    sandbox.kubectl("create secret generic foreign-host");
    driver.assert_breaks("foreign", "", &usual, "careen did not make it");
    driver.assert_breaks("guarded", "", &usual, "needs the label pod-security.kubernetes.io/enforce=privileged");
    eventually("the pods to go", || {
        let is_gone = |name| driver.runtime.block_on(driver.cluster(name).delete()).unwrap();
        let left =
            Vec::from_iter(cases.iter().map(|case| case.0).chain(["foreign", "guarded"]).filter(|name| !is_gone(name)));
        if left.is_empty() { Ok(()) } else { Err(format!("{left:?}")) }
    });
    assert_eq!(sandbox.kubectl("get pods,secrets -o name"), "secret/foreign-host\n");
}

/// The files of a `.tar.gz` that match `pattern`, joined.
pub(crate) fn extract(archive: &[u8], pattern: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, archive).unwrap();
    succeeds(Command::new("tar").arg("-xzOf").arg(file.path()).args(["--wildcards", pattern]), b"")
}

struct Driver {
    runtime: Runtime,
    client: Client,
    owner: Value,
}

impl Driver {
    fn on_node(sandbox: &Sandbox, cluster: &str) -> Self {
        let kubeconfig = sandbox.careen(&format!("kubeconfig get {cluster}"));
        let uid = sandbox.kubectl("get namespace default -o jsonpath={.metadata.uid}");
        let mut nodes = processes(sandbox, cluster).into_iter().filter(|(_, command)| command.contains("node-init"));
        let network = std::fs::File::open(format!("/proc/{}/ns/net", nodes.next().unwrap().0)).unwrap();
        assert!(nodes.next().is_none(), "a hosted cluster's node is still running");
        let server = format!("https://{GATEWAY}:6443");
        sandbox.kubectl(&format!("config set-cluster careen-{cluster} --server={server}"));
        rustix::thread::move_into_link_name_space(network.as_fd(), None).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(direct_client_at(&kubeconfig, &server)).unwrap();
        Self { runtime, client, owner: json!({"apiVersion": "v1", "kind": "Namespace", "name": "default", "uid": uid}) }
    }

    fn cluster(&self, name: &str) -> HostedCluster {
        HostedCluster::new(self.client.clone(), "default", name)
    }

    fn ensure(&self, name: &str, file: &str, (settings, timeout): &(Hosted, Duration)) -> Result<Health, String> {
        let text = format!("apiVersion: careen.dev/v1alpha1\nkind: Cluster\n{file}");
        let (file, _) = ClusterFile::parse(name, &text, ".").unwrap();
        let owner = serde_json::from_value(self.owner.clone()).unwrap();
        self.runtime.block_on(self.cluster(name).ensure(&file, &owner, settings, *timeout)).map_err(|it| it.to_string())
    }

    fn assert_breaks(&self, name: &str, file: &str, settings: &(Hosted, Duration), expected: &str) {
        let cause = eventually(name, || match self.ensure(name, file, settings)? {
            Health::Broken(cause) => Ok(cause),
            other => Err(format!("{other:?}")),
        });
        assert!(cause.contains(expected), "{name}: {cause}");
    }

    fn dumped(&self, name: &str, pattern: &str) -> String {
        extract(&self.runtime.block_on(self.cluster(name).dump()).unwrap(), pattern)
    }
}
