//! Reading what AWS has for one Service. All is found by name or by tag, so nothing has to be remembered.

use std::collections::HashMap;

use aws_sdk_ec2::types::SecurityGroup;
use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_elasticloadbalancingv2::types::{
    self, IpAddressType, LoadBalancer, LoadBalancerSchemeEnum, TargetHealthStateEnum,
};
use careen_core::Result;

use super::model::{
    Balancer, Found, FoundBalancer, FoundGroup, FoundListener, FoundTargetGroup, Health, Listener, Pairs, Rule,
    SERVICE_TAG, TargetGroup,
};
use crate::Cloud;
use careen_aws_sdk::AwsError;
use careen_aws_sdk::calls::{all, call, sources_of};

const ARNS_PER_CALL: usize = 20;

fn text(field: Option<impl AsRef<str>>) -> String {
    field.map(|it| it.as_ref().to_owned()).unwrap_or_default()
}

macro_rules! pairs {
    ($items:expr) => {
        Pairs::from_iter($items.iter().map(|item| (text(item.key()), text(item.value()))))
    };
}

fn unless_absent<T>(answer: Result<T, AwsError>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.code() == Some("LoadBalancerNotFound") => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub(super) async fn has_classic(cloud: &Cloud, name: &str) -> Result<bool> {
    let found = unless_absent(call!(cloud.aws.elb().describe_load_balancers().load_balancer_names(name)))?;
    Ok(found.is_some_and(|found| !found.load_balancer_descriptions().is_empty()))
}

/// `service` is `NAMESPACE/NAME`.
pub(super) async fn observe(cloud: &Cloud, elb: &Client, name: &str, service: &str) -> Result<Found> {
    let is_own = |tags: &Pairs| {
        tags.get(SERVICE_TAG).is_some_and(|it| it == service)
            && tags.iter().any(|(key, value)| cloud.is_cluster_tag(key, value))
    };
    let listed = unless_absent(call!(elb.describe_load_balancers().names(name)))?;
    let mut found = Found::default();
    if let Some(balancer) = listed.and_then(|it| it.load_balancers?.pop()) {
        found.balancer = Some(read_balancer(elb, &balancer).await?);
    }

    // One that no listener has yet, or has any more, is known only by its tags.
    let in_use: Vec<_> = found.balancer.iter().flat_map(|it| &it.listeners).map(|it| &*it.target_group).collect();
    let is_used = |group: &types::TargetGroup| group.target_group_arn().is_some_and(|arn| in_use.contains(&arn));
    let mut groups = all!(elb.describe_target_groups())?;
    let is_loose = |group: &types::TargetGroup| {
        // By name, since a load balancer that was replaced is still listed here for a while.
        let is_free = group.load_balancer_arns().iter().all(|arn| arn.contains(&format!("/{name}/")));
        is_free && text(group.target_group_name()).starts_with("k8s-")
    };
    groups.retain(|group| is_used(group) || is_loose(group));
    for chunk in groups.chunks(ARNS_PER_CALL) {
        let mut tags = tags_of(elb, chunk.iter().map(|group| text(group.target_group_arn()))).await?;
        for group in chunk {
            let tags = tags.remove(&text(group.target_group_arn())).unwrap_or_default();
            // One that someone else has put behind a listener is theirs.
            if is_own(&tags) || (is_used(group) && is_loose(group) && !tags.contains_key(SERVICE_TAG)) {
                found.target_groups.push(read_target_group(elb, group, tags).await?);
            }
        }
    }

    for scope in cloud.tag_filters() {
        for group in all!(cloud.ec2.describe_security_groups().filters(scope))? {
            let group = read_group(&group);
            let list = if is_own(&group.tags) { &mut found.own_groups } else { &mut found.node_groups };
            if list.iter().all(|known| known.id != group.id)
                && (is_own(&group.tags) || !group.tags.contains_key(SERVICE_TAG))
            {
                list.push(group);
            }
        }
    }
    found.own_groups.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(found)
}

async fn tags_of(elb: &Client, arns: impl IntoIterator<Item = String>) -> Result<HashMap<String, Pairs>> {
    let answer = call!(elb.describe_tags().set_resource_arns(Some(arns.into_iter().collect())))?;
    Ok(answer.tag_descriptions().iter().map(|one| (text(one.resource_arn()), pairs!(one.tags()))).collect())
}

async fn read_balancer(elb: &Client, it: &LoadBalancer) -> Result<FoundBalancer> {
    let arn = text(it.load_balancer_arn());
    let attributes = call!(elb.describe_load_balancer_attributes().load_balancer_arn(&arn))?;
    let listeners = all!(elb.describe_listeners().load_balancer_arn(&arn))?;
    let listener = |it: &types::Listener| {
        let protocol = text(it.protocol());
        let certificate = it.certificates().first().filter(|_| protocol == "TLS");
        let tls = certificate.map(|certificate| (text(certificate.certificate_arn()), text(it.ssl_policy())));
        let target_group = text(it.default_actions().first().and_then(|action| action.target_group_arn()));
        FoundListener {
            arn: text(it.listener_arn()),
            settings: Listener { port: it.port().unwrap_or(0), protocol, tls },
            target_group,
        }
    };
    Ok(FoundBalancer {
        host_name: text(it.dns_name()),
        settings: Balancer {
            is_internal: it.scheme() == Some(&LoadBalancerSchemeEnum::Internal),
            is_dual_stack: it.ip_address_type() == Some(&IpAddressType::Dualstack),
            attributes: pairs!(attributes.attributes()),
            tags: tags_of(elb, [arn.clone()]).await?.remove(&arn).unwrap_or_default(),
        },
        subnets: it.availability_zones().iter().map(|zone| text(zone.subnet_id())).collect(),
        groups: it.security_groups().iter().cloned().collect(),
        listeners: listeners.iter().map(listener).collect(),
        arn,
    })
}

async fn read_target_group(elb: &Client, it: &types::TargetGroup, tags: Pairs) -> Result<FoundTargetGroup> {
    let (arn, protocol) = (text(it.target_group_arn()), text(it.health_check_protocol()));
    let attributes = call!(elb.describe_target_group_attributes().target_group_arn(&arn))?;
    let targets = call!(elb.describe_target_health().target_group_arn(&arn))?;
    let staying = targets.target_health_descriptions().iter().filter(|one| {
        let state = one.target_health().and_then(|health| health.state());
        !matches!(state, Some(TargetHealthStateEnum::Draining | TargetHealthStateEnum::UnhealthyDraining))
    });
    let health = Health {
        port: text(it.health_check_port()),
        path: it.health_check_path().filter(|_| protocol != "TCP").map(Into::into),
        protocol,
        interval: it.health_check_interval_seconds().unwrap_or(0),
        timeout: it.health_check_timeout_seconds().unwrap_or(0),
        healthy: it.healthy_threshold_count().unwrap_or(0),
        unhealthy: it.unhealthy_threshold_count().unwrap_or(0),
    };
    let (name, attributes) = (text(it.target_group_name()), pairs!(attributes.attributes()));
    let settings =
        TargetGroup { name, protocol: text(it.protocol()), port: it.port().unwrap_or(0), health, attributes };
    Ok(FoundTargetGroup {
        arn,
        settings,
        tags,
        targets: staying.filter_map(|one| Some(text(one.target()?.id()))).collect(),
    })
}

fn read_group(group: &SecurityGroup) -> FoundGroup {
    let rules = group.ip_permissions().iter().flat_map(|it| {
        let ports = (it.from_port().unwrap_or(-1), it.to_port().unwrap_or(-1));
        sources_of(it).map(move |(source, description)| {
            (Rule { protocol: text(it.ip_protocol()), ports, source: text(source) }, text(description))
        })
    });
    FoundGroup { id: text(group.group_id()), tags: pairs!(group.tags()), rules: rules.collect() }
}
