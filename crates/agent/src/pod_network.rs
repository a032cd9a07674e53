//! The pod network of a node to which the network around it routes its pods' addresses.

use std::path::Path;

use careen_core::{Check, Result, Wait};
use careen_kube::RetryingClient;
use careen_kubeadm::node::{installed, kubelet_kubeconfig, run, write_owned};
use ipnet::IpNet;
use serde_json::json;

pub const CNI_CONFIG: &str = "/etc/cni/net.d/10-careen.conflist";

/// The content of [`CNI_CONFIG`], for a node whose pods have these ranges, one of each family.
pub fn cni_config(ranges: &[IpNet]) -> String {
    cni_config_with_mtu(ranges, None)
}

pub fn cni_config_with_mtu(ranges: &[IpNet], mtu: Option<u32>) -> String {
    let anywhere = |range: &IpNet| json!({"dst": if range.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    let (ranges, routes): (Vec<_>, Vec<_>) = ranges.iter().map(|it| (json!([{"subnet": it}]), anywhere(it))).unzip();
    // Leases are kept under /run, so that a restart frees those of the pods that it ended.
    let addresses = json!({"type": "host-local", "dataDir": "/run/cni-leases", "ranges": ranges, "routes": routes});
    let mut plugins =
        json!([{"type": "ptp", "ipam": addresses}, {"type": "portmap", "capabilities": {"portMappings": true}}]);
    if let Some(mtu) = mtu {
        plugins[0]["mtu"] = mtu.into();
    }
    format!("{:#}\n", json!({"cniVersion": "1.0.0", "name": "careen", "plugins": plugins}))
}

pub(super) async fn set_up(subnet: IpNet) -> Result<()> {
    // Nothing outside knows the pods' addresses. A reboot loses the rule.
    let rule = format!("POSTROUTING --source {subnet} ! --destination {subnet} --jump MASQUERADE");
    let iptables = async |verb| {
        run("iptables", &Vec::from_iter(["-w", "-t", "nat", verb].into_iter().chain(rule.split(' '))), None).await
    };
    if iptables("--check").await.is_err() {
        iptables("--append").await?;
    }
    if Path::new(CNI_CONFIG).exists() {
        return Ok(());
    }
    let node = installed()?;
    let limit = node.timeouts.tls_bootstrap.0;
    let client = RetryingClient::from_file(&kubelet_kubeconfig(), limit).await?;
    let path = format!("/api/v1/nodes/{}", node.registered_name());
    let has_range = async || {
        let range = client.get(&path).await?["spec"]["podCIDR"]
            .as_str()
            .map(str::parse)
            .transpose()?
            .map(|range| cni_config(&[range]));
        Ok(range.map_or(Check::Pending("the controller manager has given it none".into()), Check::Ready))
    };
    write_owned(Path::new(CNI_CONFIG), &Wait::new("this node's range for pods", limit).poll(has_range).await?)
}
