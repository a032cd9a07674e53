//! NetworkPolicy, in both families. `scripts/test-network-policy` runs upstream's tests too.

use serde_json::{Value, json};

use crate::harness::{Sandbox, busybox_archive};
use crate::support::eventually;

const SERVER: &str = "httpd -p 81; httpd -p 85; exec httpd -f -p 80";

fn policy(sandbox: &Sandbox, name: &str, spec: Value) {
    sandbox.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec}));
}

/// The ports of `server` that `client` reaches, for IPv4 and then for IPv6.
fn await_open(sandbox: &Sandbox, client: &str, expected: &str) {
    eventually(&format!("{client} to reach {expected:?}"), || {
        let addresses = sandbox.kubectl("get pod server -o jsonpath={.status.podIPs[*].ip}");
        let probe = format!(
            "for ip in {addresses}; do (for port in 80 81 85; do nc -w 1 $ip $port -e true && echo $port & done; wait) | sort | xargs; done"
        );
        let open = sandbox.in_pod(client, &probe)?;
        (open.lines().eq(expected.split('|'))).then_some(()).ok_or(open)
    });
}

#[test]
fn a_dual_stack_cluster_enforces_policies_from_a_pod_s_first_packet_and_after_a_restart() {
    let sandbox = Sandbox::new();
    let spec = json!({"network": {"ipFamily": "DualStack"}, "workers": [{"count": 1}], "provider": {"local": {"images": [busybox_archive()]}}});
    sandbox.cluster_file("dual", spec);
    sandbox.careen("up -f cluster.yaml");
    for (node, last) in [("control-plane-1", 2), ("worker-1", 3)] {
        sandbox.assert_usable("dual", node);
        let addresses = sandbox.kubectl(&format!("get node {node} -o jsonpath={{.status.addresses[*].address}}"));
        assert_eq!(addresses, format!("10.213.0.{last} fd00:10:213::{last} {node}"));
        // As metrics-server does, by address and with the cluster's CA.
        for address in [format!("10.213.0.{last}"), format!("[fd00:10:213::{last}]")] {
            let ask = format!("curl -sS --cacert /etc/kubernetes/pki/ca.crt https://{address}:10250/metrics/resource");
            assert_eq!(sandbox.on_node("dual", "control-plane-1", &ask).trim(), "Unauthorized");
        }
    }
    let has_rules =
        || sandbox.on_node("dual", "worker-1", "chroot /opt/careen/iptables nft list tables").contains("careen");
    assert!(!has_rules());

    let named = json!({"ports": [{"name": "http", "containerPort": 80}]});
    sandbox.pod("server", SERVER, json!({"nodeName": "worker-1"}), named);
    sandbox.pod("near", "sleep 1000", json!({"nodeName": "worker-1"}), json!({}));
    sandbox.pod("far", "sleep 1000", json!({"nodeName": "control-plane-1"}), json!({}));
    await_open(&sandbox, "far", "80 81 85|80 81 85");

    let app = |name| json!({"podSelector": {"matchLabels": {"app": name}}});
    let ingress = json!([
        {"from": [app("far")], "ports": [{"port": "http"}]},
        {"from": [{"namespaceSelector": {"matchLabels": {"trusted": "yes"}}}], "ports": [{"port": 81, "endPort": 84}]},
        {"from": [{"ipBlock": {"cidr": "fd00:10:244::/56", "except": ["fd00:10:244::/64"]}}], "ports": [{"port": 85}]},
    ]);
    policy(&sandbox, "in", json!({"podSelector": app("server")["podSelector"], "ingress": ingress}));
    await_open(&sandbox, "far", "80|80");
    await_open(&sandbox, "near", "|85");
    sandbox.kubectl("label namespace default trusted=yes");
    await_open(&sandbox, "near", "81|81 85");
    let others = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["server", "near"]}]});
    policy(
        &sandbox,
        "out",
        json!({"podSelector": others, "policyTypes": ["Egress"], "egress": [{"to": [app("server")], "ports": [{"port": 81}]}]}),
    );
    await_open(&sandbox, "far", "81|81");

    // It tries without a pause from its first moment, at every start, where the server itself would let it in.
    policy(&sandbox, "open", json!({"podSelector": app("server")["podSelector"], "ingress": [{"from": [app("new")]}]}));
    sandbox.kubectl("create service clusterip server --tcp 80,81");
    let service = sandbox.kubectl("get service server -o jsonpath={.spec.clusterIP}");
    let eager = format!(
        "while true; do for port in 80 81; do nc -w 1 {service} $port -e true 2>/dev/null && echo $port & done; sleep 0.2; done"
    );
    sandbox.pod("new", &eager, json!({"nodeName": "worker-1"}), json!({}));
    let only_81 = |restarts: &str| {
        sandbox.kubectl(&format!(
            "wait pod/new --for=jsonpath={{.status.containerStatuses[0].restartCount}}={restarts} --timeout=120s"
        ));
        let reached = eventually("the new pod", || {
            let log = crate::support::attempt(&mut sandbox.kubectl_command("logs new"))?;
            if log.lines().count() > 5 { Ok(log) } else { Err(log) }
        });
        assert!(reached.lines().all(|port| port == "81"), "{reached}");
    };
    only_81("0");
    sandbox.careen("stop dual");
    sandbox.careen("start dual");
    only_81("1");

    sandbox.kubectl("delete networkpolicies --all");
    await_open(&sandbox, "far", "80 81 85|80 81 85");
    eventually("the rules to go", || (!has_rules()).then_some(()).ok_or(String::new()));
}
