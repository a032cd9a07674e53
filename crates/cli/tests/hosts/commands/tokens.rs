use super::{CONFIG, agree, both_refuse, is_token, ours, theirs};
use crate::harness::{DROP_IN, Host};

const ADMIN: &str = "/etc/kubernetes/admin.conf";
const OURS: &str = "aaaaaa.0123456789abcdef";
const THEIRS: &str = "bbbbbb.0123456789abcdef";

pub(super) fn in_a_cluster(host: &Host) {
    each_reads_what_the_other_made(host);
    callers(host);
    refusals(host);
    kubeconfig_lookup(host);
}

fn each_reads_what_the_other_made(host: &Host) {
    let flags = "--ttl 0 --description 'for a test' --usages authentication --groups system:bootstrappers:x \
                 --groups system:bootstrappers:a";
    assert_eq!(ours(host, &format!("token create {OURS} {flags}")), format!("{OURS}\n"));
    theirs(host, &format!("token create {THEIRS} {flags}"));
    let data = |id: &str| {
        host.run(&format!(
            "kubectl -n kube-system get secret bootstrap-token-{id} -o yaml | sed '/^metadata/,/^type/d; /token-id/d'"
        ))
    };
    assert_eq!(data("aaaaaa"), data("bbbbbb"));

    assert!(is_token(ours(host, "token create --ttl 90m").trim_end()));
    host.run("kubectl -n kube-system create secret generic broken --type bootstrap.kubernetes.io/token");
    assert_eq!(agree(host, "token list").lines().count(), 6);
    let templates =
        [r#"'jsonpath={.token} {.usages}{"\n"}'"#, "'go-template={{.token}} {{.groups}} {{.description}};'"];
    for format in ["json", "yaml"].into_iter().chain(templates) {
        agree(host, &format!("token list -o {format}"));
    }

    let before = ours(host, "token list -o json");
    agree(host, "token --dry-run create cccccc.0123456789abcdef --ttl 0 | sed -n '/CREATE/,$p'");
    agree(host, "token delete --dry-run=true aaaaaa | tail -1");
    assert_eq!(ours(host, "token list -o json"), before);
    assert_eq!(ours(host, "token delete --dry-run=false bbbbbb"), "bootstrap token \"bbbbbb\" deleted\n");
    assert_eq!(theirs(host, "token delete aaaaaa"), "bootstrap token \"aaaaaa\" deleted\n");
    assert!(!agree(host, "token list").contains("for a test"));
}

fn callers(host: &Host) {
    assert!(is_token(ours(host, "token generate").trim_end()));

    // Kubespray takes all of standard output as the token.
    assert!(is_token(ours(host, "token create").strip_suffix('\n').unwrap()));
    assert_eq!(ours(host, &format!("--kubeconfig {ADMIN} token create {OURS}")), format!("{OURS}\n"));
    assert_eq!(
        ours(host, &format!("--kubeconfig {ADMIN} token delete {OURS}")),
        "bootstrap token \"aaaaaa\" deleted\n"
    );

    // minikube replaces the first word, and appends flags.
    let command = ours(host, "token create --print-join-command --ttl=0");
    let token = command.split(' ').nth(4).unwrap();
    assert!(command.starts_with("kubeadm join 192.0.2.1:6443 --token ") && is_token(token), "{command}");
    assert_eq!(theirs(host, &format!("token create --print-join-command {THEIRS}")), command.replace(token, THEIRS));
    // The real kubeadm finds the cluster with that command: it checks the signature and the pin, and logs in.
    let arguments = command.trim_end().strip_prefix("kubeadm join ").unwrap();
    let found = theirs(host, &format!("join phase preflight {arguments} --ignore-preflight-errors=all"));
    assert!(found.contains("Reading configuration"), "{found}");

    let key = ours(host, "certs certificate-key");
    let with_key =
        format!("token create --print-join-command --certificate-key {} | cut -d' ' -f1-4,6-", key.trim_end());
    assert!(agree(host, &with_key).ends_with(&format!(" --control-plane --certificate-key {key}")));

    ours(host, "token delete abcdef");
    assert_eq!(ours(host, &format!("token create --config {CONFIG}")), "abcdef.0123456789abcdef\n");
}

fn refusals(host: &Host) {
    // kubeadm makes the token before it refuses this one.
    both_refuse(host, "token create --certificate-key abc", "--print-join-command");
    let before = ours(host, "token list -o json");
    both_refuse(host, "token create abcdef.aaaaaaaaaaaaaaaa", "already exists");
    both_refuse(host, "token create abc", "a token is 6 and then 16");
    both_refuse(host, "token create --usages signing", "authentication");
    both_refuse(host, "token create --groups system:masters", "system:bootstrappers");
    both_refuse(host, &format!("token create --config {CONFIG} --ttl 1h"), "--ttl");
    both_refuse(host, "token delete zzzzzz", "not found");
    both_refuse(host, "token delete ../x", "[a-z0-9]{6}");
    both_refuse(host, "token list --kubeconfig /absent", "/absent");
    assert_eq!(ours(host, "token list -o json"), before);
}

fn kubeconfig_lookup(host: &Host) {
    host.run(&format!("mkdir -p /root/home/.kube; sed s/192.0.2.1:6443/host1:6443/ {ADMIN} > /root/home/.kube/config"));
    host.run("echo 192.0.2.1 host1 >> /etc/hosts");
    for (environment, endpoint) in [
        ("KUBECONFIG=/absent:/root/home/.kube/config", "host1:6443\n"),
        ("-u KUBECONFIG HOME=/root/home", "host1:6443\n"),
        ("KUBECONFIG=/absent HOME=/root/home", "192.0.2.1:6443\n"),
        ("-u KUBECONFIG", "192.0.2.1:6443\n"),
    ] {
        for tool in [DROP_IN, super::REAL] {
            let printed =
                host.run(&format!("env {environment} {tool} token create --print-join-command | cut -d' ' -f3"));
            assert_eq!(printed, endpoint, "{environment} {tool}");
        }
    }
}
