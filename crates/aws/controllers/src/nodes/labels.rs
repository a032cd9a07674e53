//! The labels that say where a node is.

use std::collections::{BTreeMap, HashMap};

use careen_core::Result;
use tokio::sync::Mutex;

use crate::Cloud;
use crate::machine::Machine;
use careen_aws_sdk::calls::call;

pub(super) struct Labeller<'a> {
    cloud: &'a Cloud,
    zone_ids: Mutex<HashMap<String, String>>,
}

impl<'a> Labeller<'a> {
    pub(super) fn new(cloud: &'a Cloud) -> Self {
        Self { cloud, zone_ids: Mutex::default() }
    }

    pub(super) async fn of(&self, machine: &Machine) -> Result<BTreeMap<String, String>> {
        let (region, zone_id) = (self.cloud.aws.region(), self.zone_id(&machine.zone).await?);
        let plain = [
            ("topology.kubernetes.io/region", region),
            ("topology.kubernetes.io/zone", &machine.zone),
            ("node.kubernetes.io/instance-type", &machine.instance_type),
            ("failure-domain.beta.kubernetes.io/region", region),
            ("failure-domain.beta.kubernetes.io/zone", &machine.zone),
            ("beta.kubernetes.io/instance-type", &machine.instance_type),
            ("topology.k8s.aws/zone-id", &zone_id),
        ];
        let layers = self.network_nodes(machine).await?.into_iter().zip(1..);
        let layers = layers.map(|(node, layer)| (format!("topology.k8s.aws/network-node-layer-{layer}"), node));
        Ok(plain
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| (key.into(), value.into()))
            .chain(layers)
            .collect())
    }

    async fn zone_id(&self, zone: &str) -> Result<String> {
        let mut known = self.zone_ids.lock().await;
        if !known.contains_key(zone) {
            let zones = call!(self.cloud.ec2.describe_availability_zones())?.availability_zones;
            known.extend(zones.into_iter().flatten().filter_map(|it| it.zone_name.zip(it.zone_id)));
        }
        Ok(known.entry(zone.to_owned()).or_default().clone())
    }

    /// EC2 allows one such call a second, so only the types that have an answer are asked about.
    async fn network_nodes(&self, machine: &Machine) -> Result<Vec<String>> {
        if !self.cloud.topology_types.is_match(&machine.instance_type) {
            return Ok(Vec::new());
        }
        match call!(self.cloud.ec2.describe_instance_topology().instance_ids(&machine.id)) {
            Err(error) if error.is_denial() || error.code() == Some("UnsupportedOperation") => Ok(Vec::new()),
            answer => Ok(answer?.instances().iter().flat_map(|it| it.network_nodes()).cloned().collect()),
        }
    }
}
