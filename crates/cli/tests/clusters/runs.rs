//! `careen run` without a pool.

use serde_json::json;

use crate::harness::Sandbox;

/// The one JUnit report in `folder`, without its times, and the cluster that it is about.
pub(crate) fn report(sandbox: &Sandbox, folder: &str) -> (String, String) {
    let names = sandbox.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().file_name().display().to_string());
    let clusters: Vec<_> =
        names.filter_map(|name| Some(name.strip_prefix("junit_")?.strip_suffix(".xml")?.to_owned())).collect();
    let [cluster] = &clusters[..] else { panic!("{clusters:?}") };
    let read = "import sys, xml.etree.ElementTree as x
for case in x.parse(sys.argv[1]).iter('testcase'): print(case.get('name'), *(f'{e.tag}: {e.text}' for e in case), sep=': ')";
    let mut python = sandbox.command("python3");
    (
        crate::support::succeeds(python.args(["-c", read, &format!("{folder}/junit_{cluster}.xml")]), b""),
        cluster.clone(),
    )
}

#[test]
fn a_cluster_that_does_not_start_is_an_error_and_its_logs_outlive_it() {
    let sandbox = Sandbox::new();
    let patch = json!([{"op": "add", "path": "/spec/containers/0/command/-", "value": "--no-such-flag"}]);
    sandbox.cluster_file(
        "x",
        json!({"patches": [{"target": "kube-apiserver", "type": "json", "patch": patch.to_string()}]}),
    );
    let said = sandbox.careen_fails(1, "run -f cluster.yaml --artifacts out -- touch ran");
    assert!(
        said.contains("--no-such-flag") && !said.contains("careen down") && !sandbox.path("ran").exists(),
        "{said}"
    );
    let (cases, cluster) = report(&sandbox, "out");
    assert!(cases.starts_with("cluster up: error: ") && cases.contains("unknown flag: --no-such-flag"), "{cases}");
    assert!(cases.ends_with("command: skipped: there was no cluster\ncluster down\n"), "{cases}");
    assert!(sandbox.path(&format!("out/{cluster}/nodes/control-plane-1/pods")).is_dir());
    assert_eq!(sandbox.careen_json("list"), json!([]));
}

#[test]
fn bad_input_is_refused_before_anything_is_made() {
    let sandbox = Sandbox::new();
    sandbox.cluster_file("x", json!({"provider": {"local": {"ports": [{"host": 8080, "node": 30080}]}}}));
    sandbox.write("file", "");
    let addon = "apiVersion: careen.dev/v1alpha1\nkind: Addon\nmetadata: {name: a}\nspec: {source: {path: bad.yaml}}";
    sandbox.write("bad.yaml", "kind: [");
    sandbox.write("broken.yaml", format!("apiVersion: careen.dev/v1alpha1\nkind: Cluster\n---\n{addon}"));
    for (line, cause) in [
        ("run --pool absent -- true", "there is no pool named absent"),
        ("run --artifacts file/below -- true", "could not use the folder for artifacts"),
        ("pool set p --size 2 -f cluster.yaml", "cannot all have the host's port 8080"),
        ("pool set p --size 2 -f broken.yaml", "could not render a"),
        ("pool set p --size 2 --snapshot absent", "no snapshot named absent"),
        ("pool set ../p --size 2", "../p"),
    ] {
        let said = sandbox.careen_fails(2, line);
        assert!(said.contains(cause), "{said}");
    }
    assert_eq!([sandbox.careen_json("list"), sandbox.careen_json("pool list")], [json!([]), json!([])]);
}
