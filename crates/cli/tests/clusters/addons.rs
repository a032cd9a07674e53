//! Add-ons that come with the cluster, with real controllers and pods.

use serde_json::{Value, json};

use crate::harness::{BUSYBOX, Sandbox, busybox_archive};

fn addon(name: &str, spec: Value) -> String {
    format!(
        "---\n{}\n",
        json!({"apiVersion": "careen.dev/v1alpha1", "kind": "Addon", "metadata": {"name": name}, "spec": spec})
    )
}

fn pod(name: &str, script: &str) -> Value {
    let container = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-ec", script]});
    json!({"metadata": {"labels": {"app": name}}, "spec": {"terminationGracePeriodSeconds": 0, "containers": [container]}})
}

fn pod_network() -> Value {
    let plugin = json!({"type": "bridge", "isDefaultGateway": true, "ipMasq": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}});
    let network = json!({"cniVersion": "1.0.0", "name": "own", "plugins": [plugin]});
    let mut pod = pod("cni", &format!("echo '{network}' >/cni/10-own.conflist; sleep 1000"));
    let volumes = json!([{"name": "cni", "hostPath": {"path": "/etc/cni/net.d"}}]);
    json_patch::merge(
        &mut pod["spec"],
        &json!({"hostNetwork": true, "tolerations": [{"operator": "Exists"}], "volumes": volumes}),
    );
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "cni", "mountPath": "/cni"}]);
    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "cni"}, "spec": {"selector": {"matchLabels": {"app": "cni"}}, "template": pod}})
}

#[test]
fn a_cluster_file_brings_a_pod_network_and_a_chart() {
    let sandbox = Sandbox::new();
    sandbox.cluster_file(
        "own",
        json!({"network": {"podNetwork": "None"}, "provider": {"local": {"images": [busybox_archive()]}}}),
    );
    let chart = addon("app", json!({"source": {"path": "chart"}, "namespace": "app", "dependsOn": ["cni"]}));
    sandbox.write(
        "cluster.yaml",
        sandbox.read("cluster.yaml") + &chart + &addon("cni", json!({"source": {"path": "cni.json"}})),
    );
    sandbox.write("cni.json", pod_network().to_string());
    sandbox.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    sandbox.write("chart/templates/all.yaml", "{{ fail \"broken\" }}");
    assert!(sandbox.careen_fails(2, "up -f cluster.yaml").contains("app/templates/all.yaml:1"));
    assert_eq!(sandbox.careen_json("list"), json!([]));

    let mut once = pod("once", "true");
    once["spec"]["restartPolicy"] = "Never".into();
    let job = |metadata| json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"ttlSecondsAfterFinished": 0, "template": once}});
    let web = json!({"selector": {"matchLabels": {"app": "web"}}, "template": pod("web", "sleep 1000")});
    let rule =
        json!({"clusterRoleSelectors": [{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]});
    let objects = [
        job(json!({"name": "hook", "annotations": {"helm.sh/hook": "pre-install"}})),
        job(json!({"name": "once"})),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": web}),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "all"}, "aggregationRule": rule, "rules": []}),
    ];
    sandbox.write("chart/templates/all.yaml", careen_api::yaml::stream(objects));
    sandbox.careen("up -f cluster.yaml");
    assert_eq!(sandbox.kubectl("get -n app deployment web -o jsonpath={.status.availableReplicas}"), "1");
    assert_eq!(sandbox.careen_json("status own")["nodes"][0]["ready"], true);
    sandbox.kubectl("wait -n app --for=delete job/once --timeout=120s");
    assert_eq!(sandbox.careen("addon apply -f cluster.yaml").matches("is up to date").count(), 2);

    sandbox.careen("addon remove app --yes");
    sandbox.kubectl("wait -n app --for=delete pod -l app=web --timeout=120s");
}
