//! One management cluster, and the clusters that its sets reach.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::{CAREEN, Cluster, User, assert_has, ready, typed};
use crate::objects::{config_map, config_map_path, inline, rule};

const SECRETS: &str = "/api/v1/namespaces/default/secrets";

fn register(admin: &User, collection: &str, name: &str, tier: &str, kubeconfig: &Value) {
    let labels = json!({"cluster.x-k8s.io/cluster-name": name, "tier": tier});
    let secret = json!({"metadata": {"name": format!("{name}-kubeconfig"), "labels": labels}, "stringData": {"value": kubeconfig.to_string()}});
    admin
        .send("POST", collection, &secret)
        .or_else(|_| admin.send("PUT", &format!("{collection}/{name}-kubeconfig"), &secret))
        .unwrap();
}

fn set(name: &str, mode: &str, value: &str) -> Value {
    let addons = json!([{"name": name, "spec": inline("default", [config_map(name, value)])}]);
    typed(
        "AddonSet",
        json!({"metadata": {"name": name}, "spec": {"mode": mode, "clusterSelector": {"matchLabels": {"tier": "edge"}}, "addons": addons}}),
    )
}

fn until_it_has(cluster: &Cluster, name: &str, value: &str) {
    cluster.admin().until_object(&config_map_path("default", name), |found| found["data"]["key"] == value);
}

#[test]
fn a_set_reaches_its_clusters_while_another_is_unreachable() {
    let [management, one, two] =
        std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(|| Cluster::start(""))).map(|it| it.join().unwrap()));
    let management = management.with_manifests();
    let _operator = management.controller("careen-operator", "--allow-loopback --resync-period=1s");
    let (admin, sets) = (management.admin(), format!("{CAREEN}/namespaces/default/addonsets"));
    let states = |name: &str, wanted: Value| {
        let of_clusters = |set: &Value| -> Value {
            let clusters = set["status"]["clusters"].as_array().into_iter().flatten();
            clusters.map(|cluster| (cluster["name"].as_str().unwrap(), cluster["state"].clone())).collect()
        };
        admin.until_object(&format!("{sets}/{name}"), |set| of_clusters(set) == wanted)["status"].take()
    };

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let variant = |pointer: &str, value: Value| {
        let mut kubeconfig = one.portable_kubeconfig();
        json_patch::merge(kubeconfig.pointer_mut(pointer).unwrap(), &value);
        kubeconfig
    };
    let ran = management.kubeconfig.with_file_name("ran");
    let program = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran]});
    register(
        &admin,
        SECRETS,
        "away",
        "edge",
        &variant("/clusters/0/cluster", json!({"server": format!("https://{}", silent.local_addr().unwrap())})),
    );
    register(&admin, SECRETS, "exec", "edge", &variant("/users/0/user", json!({"token": null, "exec": program})));
    register(
        &admin,
        SECRETS,
        "file",
        "edge",
        &variant("/users/0/user", json!({"token": null, "tokenFile": management.kubeconfig})),
    );
    register(&admin, SECRETS, "one", "edge", &one.portable_kubeconfig());
    register(&admin, SECRETS, "two", "edge", &two.portable_kubeconfig());
    register(&admin, "/api/v1/namespaces/kube-system/secrets", "elsewhere", "edge", &management.portable_kubeconfig());

    let outsider = management.user("outsider", json!([rule("*", "addonsets.careen.dev")]));
    assert_has(outsider.send("POST", &sets, &set("always", "Continuous", "1")).unwrap_err(), "may read every Secret");
    admin.create(&sets, &set("always", "Continuous", "1"));
    let waiting =
        admin.until_object(&format!("{sets}/always"), |set| ready(&set["status"])["reason"] == "WaitingForApproval");
    management.kubectl(ready(&waiting["status"])["message"].as_str().unwrap().split_once("Run: kubectl ").unwrap().1);
    admin.create(&sets, &set("once", "Once", "1"));
    let all = json!({"away": "Unreachable", "exec": "Invalid", "file": "Invalid", "one": "Ready", "two": "Ready"});
    states("once", all.clone());
    let status = states("always", all);
    assert_eq!((&status["ready"], &status["matched"]), (&json!(2), &json!(5)));
    assert_has(&status["clusters"][1]["message"], r#"\"exec\" is not allowed"#);
    assert!(!ran.exists() && admin.get(&config_map_path("default", "always")).is_null());

    for (name, mode) in [("once", "Once"), ("always", "Continuous")] {
        admin.send("PATCH", &format!("{sets}/{name}"), &set(name, mode, "2")).unwrap();
    }
    [&one, &two].iter().for_each(|cluster| until_it_has(cluster, "always", "2"));
    ["away", "exec", "file"].iter().for_each(|name| admin.delete(&format!("{SECRETS}/{name}-kubeconfig")));
    one.admin().delete(&config_map_path("default", "always"));
    until_it_has(&one, "always", "2");

    register(&admin, SECRETS, "two", "core", &two.portable_kubeconfig());
    ["always", "once"].iter().for_each(|name| drop(states(name, json!({"one": "Ready"}))));
    for (cluster, name, value) in [(&two, "always", "2"), (&two, "once", "1"), (&one, "once", "1")] {
        assert_eq!(cluster.admin().get(&config_map_path("default", name))["data"]["key"], value);
    }

    drop(one);
    let recreated = Cluster::start("");
    register(&admin, SECRETS, "one", "edge", &recreated.portable_kubeconfig());
    ["always", "once"].iter().for_each(|name| until_it_has(&recreated, name, "2"));

    let mut rival = set("always", "Continuous", "3");
    rival["metadata"]["name"] = "rival".into();
    admin.create(&sets, &rival);
    assert_has(&states("rival", json!({"one": "Conflict"}))["clusters"][0]["message"], "AddonSet default/always");
    assert_eq!(recreated.admin().get(&config_map_path("default", "always"))["data"]["key"], "2");
    admin.delete(&format!("{sets}/always"));
    until_it_has(&recreated, "always", "3");
}
