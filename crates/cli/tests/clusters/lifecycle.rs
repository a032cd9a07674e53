//! Changing, stopping and starting clusters.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::{Sandbox, busybox_archive, free_port, web_server};
use crate::leftovers::{kill, machine_state, processes};
use crate::support::{attempt, eventually};

fn node_names(sandbox: &Sandbox) -> String {
    sandbox.kubectl("get nodes -o jsonpath={.items[*].metadata.name}")
}

#[test]
fn up_changes_only_what_differs() {
    let sandbox = Sandbox::new();
    let spec = |workers: Value, port: u16| {
        let local = json!({"ports": [{"host": port, "node": 8080}], "images": [busybox_archive()]});
        sandbox.cluster_file("live", json!({"workers": [workers], "provider": {"local": local}}));
    };
    let (first_port, second_port) = (free_port(), free_port());
    spec(json!({"count": 0}), first_port);
    sandbox.careen("up -f cluster.yaml");
    sandbox.pod("web", &web_server("live"), json!({}), json!({"ports": [{"containerPort": 80, "hostPort": 8080}]}));
    assert_eq!(eventually("the first port", || sandbox.fetch(first_port)), "live");

    let lasting = || {
        let names = ["internal daemon", "node-init control-plane-1", "kube-apiserver", "etcd --", "httpd -f"];
        let all = processes(&sandbox, "live");
        names.map(|name| {
            all.iter().filter(|(_, command)| command.contains(name)).map(|(pid, _)| pid.as_raw_pid()).min().unwrap()
        })
    };
    let stored = || {
        ["kubeconfig", "home/clusters/live/cluster.json", "home/clusters/live/local.json"]
            .map(|file| sandbox.path(file).metadata().unwrap().modified().unwrap())
    };
    let (processes_before, stored_before) = (lasting(), stored());
    assert_eq!(sandbox.careen_json("up -f cluster.yaml --dry-run"), json!({"actions": []}));
    sandbox.careen("up -f cluster.yaml");
    sandbox.careen("up live");
    assert_eq!(stored(), stored_before);

    sandbox.careen("up live --workers 2");
    assert_eq!(node_names(&sandbox), "control-plane-1 worker-1 worker-2");
    assert_eq!(sandbox.kubectl("get csr -o name").lines().count(), 2, "later workers ask for their certificates");
    sandbox.assert_usable("live", "worker-2");

    let taken = TcpListener::bind(("127.0.0.1", second_port)).unwrap();
    spec(
        json!({"count": 1, "labels": {"tier": "b"}, "taints": [{"key": "slow", "effect": "PreferNoSchedule"}]}),
        second_port,
    );
    assert!(
        sandbox.careen_fails(1, "up -f cluster.yaml").contains(&format!("could not listen on 127.0.0.1:{second_port}"))
    );
    assert_eq!(eventually("the old port, after a refused change", || sandbox.fetch(first_port)), "live");
    drop(taken);
    sandbox.careen("up -f cluster.yaml");
    assert_eq!(node_names(&sandbox), "control-plane-1 worker-1");
    assert_eq!(
        sandbox.kubectl("get node worker-1 -o jsonpath={.metadata.labels.tier},{.spec.taints[*].key}"),
        "b,slow"
    );
    assert_eq!(eventually("the second port", || sandbox.fetch(second_port)), "live");
    assert!(sandbox.fetch(first_port).is_err());
    assert!(!processes(&sandbox, "live").iter().any(|(_, command)| command.contains("worker-2")));

    assert!(
        sandbox
            .careen_fails(2, "up live --control-planes 3")
            .contains("the number of control planes: 1 would become 3")
    );
    assert_eq!(lasting(), processes_before);
}

#[test]
fn data_survives_stop_a_new_mount_and_the_death_of_every_process() {
    let sandbox = Sandbox::new();
    sandbox.careen("up keep --workers 1");
    assert_eq!(sandbox.kubectl("get csr -o name"), "", "the first workers wait for no controller");
    sandbox.kubectl("-n kube-system rollout status daemonset/kube-proxy --timeout=120s");
    sandbox.load_busybox("keep");
    let request = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    sandbox.apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": request}),
    );
    let spec = json!({
        "nodeSelector": {"kubernetes.io/hostname": "worker-1"},
        "securityContext": {"runAsUser": 1234},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    });
    let script = "printf + >>/data/boots; trap 'printf saved >>/data/boots; exit' TERM; sleep 1000 & wait";
    sandbox.pod("counter", script, spec, json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    let expect_boots = |expected: &str| {
        let read = || attempt(&mut sandbox.kubectl_command("exec counter -- cat /data/boots"));
        eventually(expected, || read().and_then(|boots| if boots == expected { Ok(()) } else { Err(boots) }));
    };
    expect_boots("+");

    let server = sandbox.careen_json("status keep")["server"].as_str().unwrap().to_owned();
    sandbox.careen("stop keep");
    assert_eq!(processes(&sandbox, "keep"), []);
    assert_eq!(sandbox.careen_json("list")[0]["state"], "stopped");
    assert!(sandbox.careen_fails(1, "exec keep worker-1 -- true").contains("careen start keep"));
    let _squatter = TcpListener::bind(server.trim_start_matches("https://")).unwrap();
    sandbox.careen("start keep");
    expect_boots("+saved+");

    sandbox.kubectl("create configmap last-write");
    kill(&sandbox, "keep", "");
    assert_eq!(sandbox.careen_json("status keep")["state"], "stopped");
    sandbox.careen("start keep");
    sandbox.kubectl("get configmap last-write");
    expect_boots("+saved++");
    sandbox.assert_usable("keep", "worker-1");

    sandbox.write("late/file", "mounted");
    let mounts = json!([{"host": "late", "node": "/late", "nodeName": "worker-1"}]);
    sandbox.cluster_file("keep", json!({"workers": [{"count": 1}], "provider": {"local": {"mounts": mounts}}}));
    assert_eq!(sandbox.careen("up -f cluster.yaml --dry-run"), "restart worker-1 with its new settings\n");
    sandbox.careen("up -f cluster.yaml");
    assert_eq!(sandbox.on_node("keep", "worker-1", "cat /late/file"), "mounted");

    assert_ne!(sandbox.on_node("keep", "worker-1", "ls /var/lib/careen/volumes"), "");
    sandbox.kubectl("delete pod/counter pvc/data");
    sandbox.kubectl("wait pv --all --for=delete --timeout=120s");
    assert_eq!(sandbox.on_node("keep", "worker-1", "ls /var/lib/careen/volumes"), "");
}

#[test]
fn three_control_planes_serve_one_endpoint_while_one_is_dead() {
    let sandbox = Sandbox::new();
    sandbox.careen("up ha --control-planes 3");
    assert_eq!(node_names(&sandbox), "control-plane-1 control-plane-2 control-plane-3");
    sandbox.load_busybox("ha");
    sandbox.assert_usable("ha", "control-plane-3");

    kill(&sandbox, "ha", "node-init control-plane-1");
    eventually("a write", || {
        attempt(
            &mut sandbox
                .kubectl_command("annotate namespace default written=without-one --overwrite --request-timeout=5s"),
        )
    });
    let status = sandbox.careen_json("status ha");
    assert_eq!((&status["state"], &status["problems"][0]), (&json!("degraded"), &json!("control-plane-1 is stopped")));
    sandbox.careen("start ha");
    sandbox.assert_usable("ha", "control-plane-1");
}

#[test]
fn clusters_run_side_by_side_and_leave_the_kubeconfig_as_it_was() {
    let sandbox = Sandbox::new();
    let theirs = "# Mine.\napiVersion: v1\nkind: Config\nclusters:\n- name: work\n  cluster: {server: 'https://work.example'}\n\
                  contexts:\n- name: work\n  context: {cluster: work, user: me}\ncurrent-context: work\nusers:\n- name: me\n  user: {token: t}\n";
    sandbox.write("dotfiles/kube", theirs);
    std::os::unix::fs::symlink("dotfiles/kube", sandbox.path("kubeconfig")).unwrap();
    let before = machine_state(&sandbox, "left");
    std::thread::scope(|both| {
        both.spawn(|| sandbox.careen("up left"));
        both.spawn(|| sandbox.careen("up right --kubeconfig own/right.conf"));
    });
    assert_eq!(sandbox.kubectl("config get-contexts -o name"), "careen-left\nwork\n");
    sandbox.kubectl("create configmap only-left");
    assert_eq!(sandbox.kubectl("--kubeconfig own/right.conf get configmap only-left --ignore-not-found"), "");
    let names: Vec<_> =
        sandbox.careen_json("list").as_array().unwrap().iter().map(|cluster| cluster["name"].clone()).collect();
    assert_eq!(names, ["left", "right"]);
    assert_eq!(
        sandbox.careen_command("exec right control-plane-1 -- sh -c").arg("exit 7").status().unwrap().code(),
        Some(7)
    );

    sandbox.careen("down left");
    assert_eq!(sandbox.read("dotfiles/kube"), theirs);
    assert_eq!(sandbox.careen_json("status right")["state"], "running");
    sandbox.careen("down right");
    assert!(!sandbox.path("own/right.conf").exists());
    assert_eq!(machine_state(&sandbox, "left"), before);
}
