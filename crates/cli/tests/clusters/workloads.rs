//! What pods and their owners expect of a cluster.

use std::net::UdpSocket;
use std::time::Duration;

use serde_json::json;

use crate::harness::{Background, Sandbox, busybox_archive, free_port, web_server};
use crate::leftovers::machine_state;
use crate::support::{attempt, eventually};

#[test]
fn three_nodes_run_pods_that_reach_each_other_and_the_host() {
    let sandbox = Sandbox::new();
    let before = machine_state(&sandbox, "three");
    let (tcp_port, udp_port) = (free_port(), free_port());
    sandbox.write("shared/greeting", "from the host");
    sandbox.cluster_file(
        "three",
        json!({"workers": [{"name": "default", "count": 2, "labels": {"node-role.kubernetes.io/web": ""}}], "provider": {"local": {
            "ports": [{"host": tcp_port, "node": 30080}, {"host": udp_port, "node": 30053, "protocol": "UDP"}],
            "mounts": [{"host": "./shared", "node": "/shared"}, {"host": "./shared", "node": "/var/run/sealed", "readOnly": true}],
            "images": [busybox_archive()],
        }}}),
    );
    sandbox.careen("up -f cluster.yaml");
    for node in ["control-plane-1", "worker-1", "worker-2"] {
        sandbox.assert_usable("three", node);
    }
    assert_eq!(sandbox.kubectl("get nodes -l node-role.kubernetes.io/web -o name"), "node/worker-1\nnode/worker-2\n");

    let mount = json!({"nodeName": "worker-2", "volumes": [{"name": "shared", "hostPath": {"path": "/shared"}}]});
    sandbox.pod("web", &web_server("one"), json!({"nodeName": "worker-1"}), json!({}));
    sandbox.pod("client", "sleep 1000", mount, json!({"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}));
    let service = |name: &str, namespace: &str, selector, port| {
        let spec = json!({"type": "NodePort", "selector": selector, "ports": [port]});
        sandbox.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": namespace}, "spec": spec}));
    };
    service("web", "default", json!({"app": "web"}), json!({"port": 80, "nodePort": 30080}));
    service(
        "dns",
        "kube-system",
        json!({"k8s-app": "kube-dns"}),
        json!({"port": 53, "nodePort": 30053, "protocol": "UDP"}),
    );
    sandbox.wait_for_pod("web");
    sandbox.wait_for_pod("client");

    let address = sandbox.kubectl("get pod web -o jsonpath={.status.podIP}");
    let range: ipnet::Ipv4Net = sandbox.kubectl("get node worker-1 -o jsonpath={.spec.podCIDR}").parse().unwrap();
    assert!(range.contains(&address.parse::<std::net::Ipv4Addr>().unwrap()), "{address} is outside {range}");
    assert_eq!(sandbox.kubectl(&format!("exec client -- wget -qO- {address}")), "one");
    assert_eq!(
        eventually("the Service", || attempt(&mut sandbox.kubectl_command("exec client -- wget -qO- web"))),
        "one"
    );
    assert_eq!(sandbox.kubectl("logs web"), "serving one\n");

    let forwarded = free_port();
    let port_forward = Background::start(&mut sandbox.kubectl_command(&format!("port-forward pod/web {forwarded}:80")));
    assert_eq!(eventually("port-forward", || sandbox.fetch(forwarded)), "one");
    drop(port_forward);
    assert_eq!(eventually("the declared port", || sandbox.fetch(tcp_port)), "one");
    assert_eq!(
        eventually("the declared UDP port", || resolve_api_service(&format!("127.0.0.1:{udp_port}"))),
        [10, 96, 0, 1]
    );

    assert_eq!(sandbox.kubectl("exec client -- cat /shared/greeting"), "from the host");
    sandbox.kubectl("exec client -- cp /etc/hostname /shared/reply");
    assert_eq!(sandbox.read("shared/reply"), "client\n");
    assert!(sandbox.on_node("three", "worker-1", "! touch /run/sealed/x 2>&1").contains("Read-only file system"));
    let outside = attempt(&mut sandbox.kubectl_command("exec client -- nc -w 2 192.0.2.1 80"));
    assert!(outside.unwrap_err().contains("unreachable"), "an offline cluster has no route out");

    assert_ne!(machine_state(&sandbox, "three"), before);
    sandbox.careen("down three");
    assert_eq!(machine_state(&sandbox, "three"), before);
    assert_eq!(sandbox.read("shared/greeting"), "from the host");
}

pub(crate) fn resolve_api_service(server: &str) -> Result<Vec<u8>, String> {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let query = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x0akubernetes\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01";
    socket.send_to(query, server).unwrap();
    let mut reply = [0; 512];
    let length = socket.recv(&mut reply).map_err(|error| error.to_string())?;
    Ok(reply[length - 4..length].to_vec())
}

#[test]
fn without_the_built_in_network_a_users_own_cni_makes_the_cluster_usable() {
    let sandbox = Sandbox::new();
    sandbox.cluster_file(
        "bare",
        json!({"network": {"podNetwork": "None"}, "provider": {"local": {"images": [busybox_archive()]}}}),
    );
    sandbox.careen("up -f cluster.yaml");
    assert_eq!(sandbox.on_node("bare", "control-plane-1", "ls /etc/cni/net.d"), "");
    assert_eq!(sandbox.careen_json("status bare")["nodes"][0]["ready"], false);

    sandbox.kubectl("wait node/control-plane-1 --for=jsonpath={.spec.podCIDR} --timeout=120s");
    let range = sandbox.kubectl("get node control-plane-1 -o jsonpath={.spec.podCIDR}");
    let plugin = json!({"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": range}});
    let network = json!({"cniVersion": "1.0.0", "name": "own", "plugins": [plugin]});
    // As CNI installers do: a host-network pod writes to the node, over a plugin that is already there.
    let install = format!(
        "echo replaced >/node/opt/cni/bin/ptp; echo '{network}' >/node/etc/cni/net.d/10-own.conflist; sleep 1000"
    );
    let spec = json!({"hostNetwork": true, "tolerations": [{"operator": "Exists"}], "volumes": [{"name": "node", "hostPath": {"path": "/"}}]});
    sandbox.pod("cni", &install, spec, json!({"volumeMounts": [{"name": "node", "mountPath": "/node"}]}));
    sandbox.assert_usable("bare", "control-plane-1");
    sandbox.pod("web", &web_server("own"), json!({}), json!({}));
    sandbox.load_balancer("web", json!({"allocateLoadBalancerNodePorts": false}));
    let address = sandbox.await_addresses("web");
    assert_eq!(eventually("a route to the pod", || sandbox.curl(&address)), "own");
    sandbox.pod("client", "sleep 1000", json!({}), json!({}));
    assert_eq!(eventually("a pod", || sandbox.in_pod("client", &format!("timeout 2 wget -qO- {address}"))), "own");
    // That write must not have reached the cache, whose files the node shares. This checks every digest.
    sandbox.careen("components fetch");
}
