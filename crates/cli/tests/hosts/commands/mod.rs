//! `token`, `certs`, `config`, `kubeconfig user` and `version`, beside the real kubeadm's on one cluster.

mod certs;
mod config;
mod tokens;

use crate::harness::{DROP_IN, Host, Lab, lab_file};

const CONFIG: &str = "/root/kubeadm.yaml";
const REAL: &str = "kubeadm";

#[test]
fn the_commands_answer_as_kubeadm_does() {
    let lab = Lab::new();
    let host = lab.boot(1);
    // The gate makes renewal face files that are not root's.
    let extra = "encryptionAlgorithm: ECDSA-P256\nfeatureGates: {RootlessControlPlane: true}\nnetworking:";
    host.write(CONFIG, std::fs::read_to_string(lab_file("kubeadm.yaml")).unwrap().replace("networking:", extra));
    config::without_a_cluster(&host);
    certs::signing_requests(&host);
    host.run(&format!("{DROP_IN} init --config {CONFIG} --upload-certs --ignore-preflight-errors=all"));
    tokens::in_a_cluster(&host);
    certs::in_a_cluster(&host);
}

fn ours(host: &Host, arguments: &str) -> String {
    host.run(&format!("set -o pipefail; {DROP_IN} {arguments}"))
}

fn theirs(host: &Host, arguments: &str) -> String {
    host.run(&format!("set -o pipefail; {REAL} {arguments}"))
}

/// Both tools print the same bytes, which it returns. A countdown may tick between the two runs, but not each time.
#[track_caller]
fn agree(host: &Host, arguments: &str) -> String {
    let both = || (ours(host, arguments), theirs(host, arguments));
    let (ours, theirs) = (0..2).map(|_| both()).find(|(ours, theirs)| ours == theirs).unwrap_or_else(both);
    assert!(ours == theirs, "{arguments}\n--- careen\n{ours}\n--- kubeadm\n{theirs}");
    ours
}

/// Both tools exit with 1, and careen names the `cause`.
#[track_caller]
fn both_refuse(host: &Host, arguments: &str, cause: &str) {
    host.fails(1, &format!("{REAL} {arguments}"));
    let errors = host.fails(1, &format!("{DROP_IN} {arguments}"));
    assert!(errors.contains(cause), "{arguments}: {errors}");
}

fn is_token(text: &str) -> bool {
    text.parse::<careen_pki::BootstrapToken>().is_ok()
}
