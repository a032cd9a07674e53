use careen_api::cluster::{JoinMethod, Resolved, Role};

use crate::{CLUSTER, accepted, expanded, flags, refused};

const HOSTS: &str = "provider: {ssh: {hosts: [{address: a, role: worker}, {address: root@b, role: control-plane}]}}";

#[test]
fn the_hosts_are_the_nodes_and_only_a_new_cluster_encrypts_its_secrets() {
    let text = format!("{CLUSTER}spec: {{{HOSTS}}}");
    let full = expanded(&text);
    assert_eq!(Vec::from_iter(full.nodes.iter().map(|node| node.role)), [Role::ControlPlane, Role::Worker]);
    assert_eq!(full.join_method, JoinMethod::Attested);
    let encrypts = |flags: Vec<String>| flags.iter().any(|flag| flag.starts_with("encryption-provider-config="));
    assert!(encrypts(flags(&full.cluster.api_server.extra_args)));
    let stored: Resolved = serde_json::from_str("{}").unwrap();
    let old = careen_api::cluster::expand(&accepted(&text), &stored).unwrap();
    assert!(!encrypts(flags(&old.cluster.api_server.extra_args)));
}

#[test]
fn every_problem_of_the_hosts_and_the_backups_is_reported_at_once() {
    let spec = r#"spec:
  backups: {to: /tmp/backups, every: 5s}
  provider:
    ssh:
      hosts:
        - {address: -oProxyCommand=x, role: worker, group: gpu}
        - {address: b, role: worker, name: Not_A_Name}
        - {address: b, role: worker}
"#;
    insta::assert_snapshot!(refused(&format!("{CLUSTER}{spec}")));
}

#[test]
fn only_a_lasting_cluster_on_aws_has_backups_unasked() {
    let place =
        |spec: &str| accepted(&format!("{CLUSTER}metadata: {{name: a}}\nspec: {{{spec}}}")).backups().map(|it| it.to);
    let aws = |more: &str| format!("provider: {{aws: {{region: eu-west-1, state: 's3://bucket/p/', {more}}}}}");
    assert_eq!(place(&aws("")).unwrap(), "s3://bucket/p/a/backups");
    for spec in [aws("lifetime: 1h"), aws("") + ", backups: {enabled: false}", HOSTS.into(), String::new()] {
        assert_eq!(place(&spec), None, "{spec}");
    }
    for (provider, backups, problem) in [
        (aws(""), "to: /backups", "s3://"),
        (HOSTS.into(), "keep: 2", "is needed"),
        (String::new(), "to: /b", "is for"),
    ] {
        assert!(refused(&format!("{CLUSTER}spec: {{backups: {{{backups}}}, {provider}}}")).contains(problem));
    }
}
