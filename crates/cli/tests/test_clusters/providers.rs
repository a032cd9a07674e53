//! The example templates from start to end, and the ways in which a lifetime ends.

use careen_api::yaml;
use serde_json::{Value, json};

use crate::harness::{assert_has, ready};
use crate::site::{CLUSTER, Site, apply, assert_kept, example, job};
use crate::stand_ins::{FULL_NAMESPACE, Hold, token};

#[test]
fn a_cluster_api_cluster_gets_its_overrides_its_addons_and_its_job() {
    let site = Site::new(FULL_NAMESPACE);
    let _operator = site.operator();
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-addon}}";
    site.admin.create(&site.path("configmaps"), &json!({"metadata": {"name": "source"}, "data": {"a.yaml": manifest}}));
    let source = json!({"configMap": {"namespace": FULL_NAMESPACE, "name": "source"}});
    site.patch(
        "clustertemplates",
        "cluster-api",
        json!({"spec": {"addons": [{"name": "net", "spec": {"source": source}}]}}),
    )
    .unwrap();
    let held = ["nodes", "job"].map(|stage| Hold::new(&CLUSTER, stage, "whole"));
    let mut job = job("exit 0 $(HOME)$$");
    job["env"] = json!([{"name": "A", "value": "$(KUBECONFIG)"}]);
    let overrides = json!({"workers": 3, "kubernetesVersion": "v1.33.5"});
    site.create("TestCluster", "whole", json!({"template": "cluster-api", "overrides": overrides, "job": job}));

    // The add-ons come before the cluster is ready, and the job after.
    site.admin.until_object("/api/v1/namespaces/default/configmaps/from-addon", Value::is_object);
    let waits =
        |test: &Value| ready(&test["status"])["message"].to_string().contains("not Available: no machine is free");
    let cluster = site.until("testclusters", "whole", waits)["status"]["cluster"].take();
    let topology = site.get("clusters", cluster.as_str().unwrap())["spec"]["topology"].take();
    assert_eq!(
        (&topology["version"], &topology["workers"]["machineDeployments"][0]["replicas"]),
        (&json!("v1.33.5"), &json!(3))
    );
    assert!(site.list("pods").is_empty() && site.get("secrets", "whole-kubeconfig").is_null());
    let [nodes, job] = held;
    drop(nodes);
    CLUSTER.kubectl("-n capi wait testcluster/whole --for=condition=Ready --timeout=2m");
    site.until_phase("whole", "Running");
    let pod = site.list("pods").remove(0)["spec"].take();
    assert_eq!(pod["serviceAccountName"], "careen-test-job");
    let volumes =
        Vec::from_iter(pod["volumes"].as_array().unwrap().iter().map(|volume| &volume["secret"]["secretName"]));
    assert_eq!(volumes, ["whole-kubeconfig"], "no token is mounted");
    let container = &pod["containers"][0];
    assert_eq!([&container["command"][2], &container["env"][0]["value"]], ["$$(HOME)$$$$", "$$(KUBECONFIG)"]);
    drop(job);

    CLUSTER.kubectl("-n capi wait testcluster/whole --for=condition=Succeeded --timeout=2m");
    assert_has(CLUSTER.kubectl("-n capi get testclusters"), "The job succeeded; log: /");
    let dump = assert_kept(&site.until_cleaned_up("whole"));
    assert!(dump.contains("nodes.yaml") && dump.contains("pods/capi_whole-") && !dump.contains("errors.txt"), "{dump}");
    let events = CLUSTER.kubectl("-n capi events --for testcluster/whole");
    ["Provisioning", "Ready", "Running", "Succeeded"].into_iter().for_each(|reason| assert_has(&events, reason));
    site.assert_nothing_is_left();
}

#[test]
fn a_gke_clusters_users_never_see_the_projects_token() {
    let site = Site::new("gke");
    apply(&CLUSTER, &yaml::stream(example("template-gke.yaml", "gke")));
    let _operator = site.operator();
    site.create("TestCluster", "lent", json!({"template": "gke"}));
    let name = site.until_phase("lent", "Provisioning")["cluster"].as_str().unwrap().to_owned();
    let cluster = format!("/apis/container.cnrm.cloud.google.com/v1beta1/namespaces/gke/containerclusters/{name}");
    let secret = format!("/apis/external-secrets.io/v1/namespaces/gke/externalsecrets/{name}-token");
    site.admin.until_object(&secret, Value::is_object);
    let spec = site.admin.get(&cluster)["spec"].take();
    assert_eq!((&spec["initialNodeCount"], &spec["minMasterVersion"]), (&json!(2), &json!("1.34")));

    let (server, google) =
        (CLUSTER.portable_kubeconfig()["clusters"][0]["cluster"].take(), token(&site.admin, "google", true).unwrap());
    let status = json!({
        "conditions": [{"type": "Ready", "status": "True"}],
        "endpoint": server["server"].as_str().unwrap().trim_start_matches("https://"),
        "observedState": {"masterAuth": {"clusterCaCertificate": server["certificate-authority-data"]}},
    });
    site.admin.send("PATCH", &cluster, &json!({"status": status})).unwrap();
    site.admin.create(
        &site.path("secrets"),
        &json!({"metadata": {"name": format!("{name}-token")}, "stringData": {"password": google}}),
    );
    assert_eq!(site.until_phase("lent", "Ready")["kubeconfigSecret"], "lent-kubeconfig");
    let (kubeconfig, path) = (site.kubeconfig("lent").to_string(), CLUSTER.kubeconfig.with_file_name("lent"));
    assert!(!kubeconfig.contains(google.as_str().unwrap()));
    std::fs::write(&path, kubeconfig).unwrap();
    assert_has(CLUSTER.kubectl(&format!("--kubeconfig {} auth whoami", path.display())), "kube-system:careen-admin");

    site.patch("testclusters", "lent", json!({"spec": {"lifetime": "1s"}})).unwrap();
    assert_eq!(site.until_cleaned_up("lent")["phase"], "Expired");
    assert_eq!(
        [site.admin.get(&cluster), site.admin.get(&secret), site.get("secrets", "lent-kubeconfig")],
        [const { Value::Null }; 3]
    );
}

#[test]
fn a_hung_job_ends_with_the_lifetime_and_keeps_its_log() {
    let site = Site::new("hung");
    let operator = site.operator();
    site.create(
        "TestCluster",
        "hangs",
        json!({"template": "cluster-api", "lifetime": "9999h", "job": job("sleep infinity")}),
    );
    let is_cut = |test: &Value| ready(&test["status"])["message"].to_string().contains("the operator's maximum");
    site.until("testclusters", "hangs", is_cut);
    let time =
        |status: &Value, field: &str| status[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let status = site.until_phase("hangs", "Running");
    assert_eq!(time(&status, "expiresAt") - time(&status, "startedAt"), 8 * 3600);
    let soon = jiff::Timestamp::now().as_second() - time(&status, "startedAt") + 3;
    site.patch("testclusters", "hangs", json!({"spec": {"lifetime": format!("{soon}s")}})).unwrap();
    let status = site.until_cleaned_up("hangs");
    assert_eq!(status["phase"], "TimedOut");
    assert!(time(&status["result"], "at") >= time(&status, "expiresAt"));
    assert_kept(&status);
    site.assert_nothing_is_left();

    // Even if its finalizer is taken off, the cluster goes.
    site.create("TestCluster", "forced", json!({"template": "cluster-api"}));
    site.until_phase("forced", "Ready");
    drop(operator);
    site.patch("testclusters", "forced", json!({"metadata": {"finalizers": null}})).unwrap();
    site.admin.delete(&format!("{}/forced", site.path("testclusters")));
    let _operator = site.operator();
    site.assert_nothing_is_left();
}
