//! The little that the controllers need of an instance, and how a cluster's are read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use aws_sdk_ec2::types::{Filter, Instance, InstanceStateName, NetworkInterfaceStatus};
use careen_core::Result;
use itertools::Itertools;

use super::Cloud;
use careen_aws_sdk::AwsResult;
use careen_aws_sdk::calls::filter;
use careen_aws_sdk::instances::{IDS_PER_FILTER, PAGE_SIZE};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Running,
    /// Starting or stopping.
    Changing,
    Stopped,
    Terminated,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Machine {
    pub(super) id: String,
    pub(super) state: State,
    pub(super) zone: String,
    pub(super) instance_type: String,
    pub(super) vpc: String,
    pub(super) private_name: String,
    pub(super) public_name: String,
    /// By device, and on each the primary address first.
    pub(super) private_ips: Vec<String>,
    pub(super) public_ip: String,
    /// The first of each interface.
    pub(super) ipv6: Vec<String>,
    /// Only if it has several, when a route must name one.
    pub(super) primary_interface: Option<String>,
    pub(super) checks_source: bool,
    pub(super) groups: Vec<String>,
    /// Only those that can name a node.
    pub(super) tags: BTreeMap<String, String>,
    pub(super) has_cluster_tag: bool,
}

pub(super) type Fleet = HashMap<String, Arc<Machine>>;

pub fn provider_id(zone: &str, instance: &str) -> String {
    format!("aws:///{zone}/{instance}")
}

/// `None` for another provider's node, and for Fargate's.
pub(super) fn instance_of(provider_id: &str) -> Option<&str> {
    let path = provider_id.strip_prefix("aws://").or((!provider_id.contains(':')).then_some(provider_id))?;
    path.rsplit('/').next().filter(|id| id.starts_with("i-"))
}

impl Machine {
    fn new(cloud: &Cloud, it: &Instance) -> Self {
        let text = |field: Option<&str>| field.unwrap_or_default().to_owned();
        let is_attached = |status| matches!(status, None | Some(&NetworkInterfaceStatus::InUse));
        let mut interfaces: Vec<_> = it.network_interfaces().iter().filter(|one| is_attached(one.status())).collect();
        interfaces
            .sort_by_key(|one| one.attachment().map(|at| (at.network_card_index().unwrap_or(0), at.device_index())));
        let of_each = interfaces.iter().flat_map(|one| {
            [one.private_ip_address()]
                .into_iter()
                .chain(one.private_ip_addresses().iter().map(|ip| ip.private_ip_address()))
        });
        let private_ips = of_each.chain([it.private_ip_address()]).flatten().filter(|address| !address.is_empty());
        let tags = || it.tags().iter().map(|tag| (tag.key().unwrap_or_default(), tag.value().unwrap_or_default()));
        let primary = interfaces.first().filter(|_| interfaces.len() > 1);
        Self {
            id: text(it.instance_id()),
            state: match it.state().and_then(|state| state.name()) {
                Some(InstanceStateName::Running) => State::Running,
                Some(InstanceStateName::Stopped) => State::Stopped,
                Some(InstanceStateName::Terminated) => State::Terminated,
                _ => State::Changing,
            },
            zone: text(it.placement().and_then(|place| place.availability_zone())),
            instance_type: text(it.instance_type().map(|kind| kind.as_str())),
            vpc: text(it.vpc_id()),
            private_name: text(it.private_dns_name()),
            public_name: text(it.public_dns_name()),
            private_ips: private_ips.unique().map(Into::into).collect(),
            public_ip: text(it.public_ip_address()),
            ipv6: interfaces
                .iter()
                .filter_map(|one| one.ipv6_addresses().first()?.ipv6_address())
                .map(Into::into)
                .collect(),
            primary_interface: primary.and_then(|one| one.network_interface_id()).map(Into::into),
            checks_source: primary.map_or(it.source_dest_check(), |one| one.source_dest_check()) != Some(false),
            groups: it.security_groups().iter().map(|group| text(group.group_id())).collect(),
            tags: tags()
                .filter(|(key, _)| cloud.name_policy.reads_tag(key))
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            has_cluster_tag: tags().any(|(key, value)| cloud.is_cluster_tag(key, value)),
        }
    }
}

/// The instances with the cluster's tag, and those of `ids` that lack it. An id that is missing was asked for by name,
/// so two separate calls have not found it. Any call that fails is an error.
pub(super) async fn read_fleet(cloud: &Cloud, ids: &[String]) -> Result<Fleet> {
    let mut fleet = Fleet::new();
    for scope in cloud.tag_filters() {
        describe(cloud, scope, &mut fleet).await?;
    }
    let missing: Vec<_> = ids.iter().filter(|id| !fleet.contains_key(*id)).collect();
    for ids in missing.chunks(IDS_PER_FILTER) {
        describe(cloud, filter("instance-id", ids.iter().copied()), &mut fleet).await?;
    }
    Ok(fleet)
}

/// A page at a time, because the SDK's instances are large.
async fn describe(cloud: &Cloud, scope: Filter, fleet: &mut Fleet) -> Result<()> {
    let mut pages = cloud.ec2.describe_instances().filters(scope).into_paginator().page_size(PAGE_SIZE).send();
    while let Some(page) = pages.try_next().await.aws()? {
        let machines = page.reservations().iter().flat_map(|it| it.instances()).map(|it| Machine::new(cloud, it));
        fleet.extend(machines.map(|machine| (machine.id.clone(), machine.into())));
    }
    Ok(())
}
