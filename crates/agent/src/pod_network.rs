//! The pod network of a node to which the network around it routes its pods' addresses.

use std::path::Path;

use careen_api::kubeadm::Timeouts;
use careen_core::{Check, Result, Wait};
use ipnet::IpNet;
use serde_json::json;

use super::write_own;
use crate::client::{ApiClient, config_from_file};
use crate::host::run;
use crate::installed::Installed;
use crate::plan::kubeconfigs::User;
use crate::registration;

pub const CNI_CONFIG: &str = "/etc/cni/net.d/10-careen.conflist";

/// The content of [`CNI_CONFIG`], for a node whose pods have this range.
pub fn cni_config(range: &str) -> String {
    // Leases are kept under /run, so that a restart frees those of the pods that it ended.
    let addresses = json!({"type": "host-local", "dataDir": "/run/cni-leases", "ranges": [[{"subnet": range}]], "routes": [{"dst": "0.0.0.0/0"}]});
    let plugins =
        json!([{"type": "ptp", "ipam": addresses}, {"type": "portmap", "capabilities": {"portMappings": true}}]);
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
    let node = Installed::observe(Timeouts::default())?.node;
    let limit = node.timeouts.tls_bootstrap.0;
    let client = ApiClient::new(config_from_file(&User::Kubelet.kubeconfig()).await?, limit)?;
    let has_range = async || {
        let range = client.get(&registration::path(&node)).await?["spec"]["podCIDR"].as_str().map(cni_config);
        Ok(range.map_or(Check::Pending("the controller manager has given it none".into()), Check::Ready))
    };
    write_own(Path::new(CNI_CONFIG), &Wait::new("this node's range for pods", limit).poll(has_range).await?)
}
