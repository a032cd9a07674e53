//! Cluster API and a kubelet, as far as the operator can see them. Each of these clusters is the one API server,
//! reached with a token of its own.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Cluster, User};
use crate::objects::RBAC;

pub(crate) const CAPI: &str = "/apis/cluster.x-k8s.io/v1beta2";
/// Its clusters' tokens may do anything. The others' may only pass the check.
pub(crate) const FULL_NAMESPACE: &str = "capi";

pub(crate) fn items(list: Value) -> Vec<Value> {
    serde_json::from_value(list["items"].clone()).unwrap()
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// While this exists, `stage` does not happen for the objects whose names start with `test` and a hyphen.
pub(crate) struct Hold(PathBuf);

impl Hold {
    pub(crate) fn new(cluster: &Cluster, stage: &str, test: &str) -> Self {
        let path = cluster.kubeconfig.with_file_name("holds").join(format!("{stage}-{test}"));
        std::fs::write(&path, "").unwrap();
        Self(path)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

pub(crate) struct StandIns {
    admin: User,
    kubeconfig: Value,
    holds: PathBuf,
    _kubelet: Child,
}

impl StandIns {
    pub(crate) fn start(cluster: &Cluster) {
        let (admin, folder) = (cluster.admin(), cluster.kubeconfig.parent().unwrap());
        for (group, version, kind) in [
            ("cluster.x-k8s.io", "v1beta2", "Cluster"),
            ("container.cnrm.cloud.google.com", "v1beta1", "ContainerCluster"),
            ("external-secrets.io", "v1", "ExternalSecret"),
        ] {
            let plural = kind.to_lowercase() + "s";
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let definition = json!({
                "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
                "spec": {
                    "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                    "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
                },
            });
            admin.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
        }
        admin.create("/api/v1/namespaces", &json!({"metadata": {"name": "keys"}}));
        let rules = json!([{"apiGroups": [""], "resources": ["services"], "verbs": ["get"]}]);
        admin.create(&format!("/apis/{RBAC}/clusterroles"), &json!({"metadata": {"name": "keys"}, "rules": rules}));
        bind(&admin, "keys", "keys", json!({"kind": "Group", "name": "system:serviceaccounts:keys"})).unwrap();

        let holds = folder.join("holds");
        std::fs::create_dir(&holds).unwrap();
        let mut command = Command::new("python3");
        command.args(["-c", include_str!("kubelet.py")]).arg(folder);
        let mut kubelet = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let port: u16 =
            BufReader::new(kubelet.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap().parse().unwrap();
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        });
        admin.create("/api/v1/nodes", &json!({"metadata": {"name": "node"}, "status": status}));

        let this = Self { admin, kubeconfig: cluster.portable_kubeconfig(), holds, _kubelet: kubelet };
        std::thread::spawn(move || {
            loop {
                this.each(&format!("{CAPI}/clusters"), Self::cluster);
                this.each("/api/v1/pods", Self::pod);
                std::thread::sleep(Duration::from_millis(150));
            }
        });
    }

    /// What is refused is tried again in the next round.
    fn each(&self, path: &str, step: fn(&Self, &Value, &str) -> Result<Value, String>) {
        for object in self.admin.send("GET", path, &Value::Null).map(items).unwrap_or_default() {
            drop(step(self, &object, object["metadata"]["namespace"].as_str().unwrap()));
        }
    }

    fn is_held(&self, stage: &str, object: &Value) -> bool {
        self.holds.join(format!("{stage}-{}", name(object).split('-').next().unwrap())).exists()
    }

    fn cluster(&self, cluster: &Value, namespace: &str) -> Result<Value, String> {
        let (admin, name) = (&self.admin, name(cluster));
        let patch = |patch| admin.send("PATCH", &format!("{CAPI}/namespaces/{namespace}/clusters/{name}"), &patch);
        let secrets = format!("/api/v1/namespaces/{namespace}/secrets");
        let conditions = |initialized, available| {
            let available = json!({"type": "Available", "status": available, "message": "no machine is free"});
            json!({"conditions": [{"type": "ControlPlaneInitialized", "status": initialized}, available]})
        };
        if cluster["metadata"]["deletionTimestamp"].is_string() {
            if self.is_held("deletion", cluster) {
                return Ok(Value::Null);
            }
            drop(admin.send("DELETE", &format!("{secrets}/{name}-kubeconfig"), &Value::Null));
            return patch(json!({"metadata": {"finalizers": null}}));
        }
        let stage = |at: usize| cluster["status"]["conditions"][at]["status"].as_str();
        match (stage(0), stage(1)) {
            (None, _) => {
                patch(json!({"metadata": {"finalizers": ["test/machines"]}, "status": conditions("False", "False")}))
            }
            (Some("False"), _) if !self.is_held("creation", cluster) => {
                let mut kubeconfig = self.kubeconfig.clone();
                kubeconfig["users"][0]["user"] = json!({"token": token(admin, name, namespace == FULL_NAMESPACE)?});
                let metadata = json!({"name": format!("{name}-kubeconfig")});
                drop(admin.send(
                    "POST",
                    &secrets,
                    &json!({"metadata": metadata, "stringData": {"value": kubeconfig.to_string()}}),
                ));
                patch(json!({"status": conditions("True", "False")}))
            }
            (Some("True"), Some("False")) if !self.is_held("nodes", cluster) => {
                patch(json!({"status": conditions("True", "True")}))
            }
            _ => Ok(Value::Null),
        }
    }

    /// The command `exit N` does so, and any other hangs.
    fn pod(&self, pod: &Value, namespace: &str) -> Result<Value, String> {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{}", name(pod));
        let report = |phase, state| {
            let container =
                json!({"name": "job", "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0});
            self.admin.send(
                "PATCH",
                &format!("{path}/status"),
                &json!({"status": {"phase": phase, "containerStatuses": [container]}}),
            )
        };
        let command = &pod["spec"]["containers"][0]["command"];
        match pod["status"]["phase"].as_str() {
            _ if pod["metadata"]["deletionTimestamp"].is_string() => {
                self.admin.send("DELETE", &format!("{path}?gracePeriodSeconds=0"), &Value::Null)
            }
            _ if pod["spec"]["nodeName"].is_null() => {
                // A ConfigMap records each pod that ever ran.
                let started = format!("/api/v1/namespaces/{namespace}/configmaps");
                drop(self.admin.send("POST", &started, &json!({"metadata": {"name": pod["metadata"]["uid"]}})));
                let binding = json!({"metadata": {"name": name(pod)}, "target": {"name": "node"}});
                self.admin.send("POST", &format!("{path}/binding"), &binding)
            }
            Some("Pending") => report("Running", json!({"running": {}})),
            Some("Running") if command[0] == "exit" && !self.is_held("job", pod) => {
                let code: u8 = command[1].as_str().unwrap().parse().unwrap();
                report(if code == 0 { "Succeeded" } else { "Failed" }, json!({"terminated": {"exitCode": code}}))
            }
            _ => Ok(Value::Null),
        }
    }
}

pub(crate) fn token(admin: &User, name: &str, is_admin: bool) -> Result<Value, String> {
    let accounts = "/api/v1/namespaces/keys/serviceaccounts";
    drop(admin.send("POST", accounts, &json!({"metadata": {"name": name}})));
    if is_admin {
        drop(bind(admin, name, "cluster-admin", json!({"kind": "ServiceAccount", "namespace": "keys", "name": name})));
    }
    Ok(admin.send("POST", &format!("{accounts}/{name}/token"), &json!({"spec": {}}))?["status"]["token"].take())
}

fn bind(admin: &User, name: &str, role: &str, subject: Value) -> Result<Value, String> {
    let binding =
        json!({"metadata": {"name": name}, "roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [subject]});
    admin.send("POST", &format!("/apis/{RBAC}/clusterrolebindings"), &binding)
}
