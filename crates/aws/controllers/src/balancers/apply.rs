//! One call, or a few alike, for each step of a plan.

use aws_sdk_ec2::types::{self as ec2, IpPermission, ResourceType};
use aws_sdk_elasticloadbalancingv2::Client;
use aws_sdk_elasticloadbalancingv2::types::{
    Action, ActionTypeEnum, Certificate, LoadBalancerAttribute, LoadBalancerTypeEnum, SubnetMapping, Tag,
    TargetDescription, TargetGroupAttribute, TargetTypeEnum,
};
use careen_core::{Failure, Result};

use super::model::{Listener, Rule, Rules, SERVICE_TAG};
use super::plan::{Goal, Step};
use careen_aws_sdk::calls::{call, ec2_tags, tagged, with_source};

const TARGETS_PER_CALL: usize = 100;

macro_rules! send {
    ($request:expr) => {
        drop(call!($request)?)
    };
}

macro_rules! pairs_as {
    ($kind:ty, $pairs:expr) => {
        Some(Vec::from_iter($pairs.iter().map(|(key, value)| <$kind>::builder().key(key).value(value).build())))
    };
}

/// Creating and changing a target group take the same settings, on builders of different types.
macro_rules! with_health {
    ($request:expr, $health:expr) => {
        $request
            .health_check_protocol($health.protocol.as_str().into())
            .health_check_port(&$health.port)
            .set_health_check_path($health.path.clone())
            .health_check_interval_seconds($health.interval)
            .health_check_timeout_seconds($health.timeout)
            .healthy_threshold_count($health.healthy)
            .unhealthy_threshold_count($health.unhealthy)
    };
}

macro_rules! with_listener {
    ($request:expr, $listener:expr, $target_group:expr) => {{
        let Listener { port, protocol, tls } = $listener;
        $request
            .port(*port)
            .protocol(protocol.as_str().into())
            .set_certificates(tls.as_ref().map(|(arn, _)| vec![Certificate::builder().certificate_arn(arn).build()]))
            .set_ssl_policy(tls.as_ref().map(|(_, policy)| policy.clone()))
            .default_actions(Action::builder().r#type(ActionTypeEnum::Forward).target_group_arn($target_group).build())
    }};
}

/// All that it makes has its tags from the start, so a kill leaves nothing that cannot be found.
pub(super) async fn apply(ec2: &aws_sdk_ec2::Client, elb: &Client, step: Step<'_>) -> Result<()> {
    let stack = |is_dual: bool| if is_dual { "dualstack" } else { "ipv4" }.into();
    match step {
        Step::CreateGroup(Goal { wanted, vpc, .. }) => {
            let about = format!("The load balancer of the Kubernetes Service {}", wanted.tags[SERVICE_TAG]);
            let request = ec2.create_security_group().group_name(&wanted.group_name).description(about).vpc_id(*vpc);
            send!(request.tag_specifications(tagged(ResourceType::SecurityGroup, &wanted.tags)));
        }
        Step::Allow(id, rules) => {
            send!(ec2.authorize_security_group_ingress().group_id(id).set_ip_permissions(permissions(&rules)))
        }
        Step::Revoke(id, rules) => {
            send!(ec2.revoke_security_group_ingress().group_id(id).set_ip_permissions(permissions(&rules)))
        }
        Step::DeleteGroup(id) => send!(ec2.delete_security_group().group_id(id)),
        Step::CreateBalancer(goal, groups) => {
            let settings = &goal.wanted.balancer;
            let request = elb.create_load_balancer().name(goal.name).r#type(LoadBalancerTypeEnum::Network);
            let request = request.scheme(if settings.is_internal { "internal" } else { "internet-facing" }.into());
            let request =
                request.ip_address_type(stack(settings.is_dual_stack)).set_subnet_mappings(Some(mappings(goal)?));
            send!(request.set_security_groups(Some(Vec::from_iter(groups))).set_tags(pairs_as!(Tag, settings.tags)));
        }
        Step::SetGroups(arn, groups) => {
            send!(elb.set_security_groups().load_balancer_arn(arn).set_security_groups(Some(Vec::from_iter(groups))))
        }
        Step::SetSubnets(arn, goal) => {
            send!(elb.set_subnets().load_balancer_arn(arn).set_subnet_mappings(Some(mappings(goal)?)))
        }
        Step::SetDualStack(arn, is_dual) => {
            send!(elb.set_ip_address_type().load_balancer_arn(arn).ip_address_type(stack(is_dual)))
        }
        Step::SetAttributes(arn, pairs) => {
            send!(
                elb.modify_load_balancer_attributes()
                    .load_balancer_arn(arn)
                    .set_attributes(pairs_as!(LoadBalancerAttribute, pairs))
            );
        }
        Step::DeleteBalancer(arn) => send!(elb.delete_load_balancer().load_balancer_arn(arn)),
        Step::CreateTargetGroup(goal, group) => {
            let request =
                elb.create_target_group().name(&group.name).vpc_id(goal.vpc).target_type(TargetTypeEnum::Instance);
            let request = request
                .protocol(group.protocol.as_str().into())
                .port(group.port)
                .set_tags(pairs_as!(Tag, goal.wanted.tags));
            send!(with_health!(request, group.health));
        }
        Step::SetHealth(arn, health) => send!(with_health!(elb.modify_target_group().target_group_arn(arn), health)),
        Step::SetTargetAttributes(arn, pairs) => {
            send!(
                elb.modify_target_group_attributes()
                    .target_group_arn(arn)
                    .set_attributes(pairs_as!(TargetGroupAttribute, pairs))
            );
        }
        Step::Register(arn, ids) => {
            for some in ids.chunks(TARGETS_PER_CALL) {
                send!(elb.register_targets().target_group_arn(arn).set_targets(targets(some)));
            }
        }
        Step::Deregister(arn, ids) => {
            for some in ids.chunks(TARGETS_PER_CALL) {
                send!(elb.deregister_targets().target_group_arn(arn).set_targets(targets(some)));
            }
        }
        Step::DeleteTargetGroup(arn) => send!(elb.delete_target_group().target_group_arn(arn)),
        Step::CreateListener { balancer, listener, target_group } => {
            send!(with_listener!(elb.create_listener().load_balancer_arn(balancer), listener, target_group));
        }
        Step::ChangeListener { arn, listener, target_group } => {
            send!(with_listener!(elb.modify_listener().listener_arn(arn), listener, target_group))
        }
        Step::DeleteListener(arn) => send!(elb.delete_listener().listener_arn(arn)),
        Step::Tag(id, tags) if is_group(id) => send!(ec2.create_tags().resources(id).set_tags(ec2_tags(&tags))),
        Step::Tag(arn, tags) => send!(elb.add_tags().resource_arns(arn).set_tags(pairs_as!(Tag, tags))),
        Step::Untag(id, keys) if is_group(id) => {
            send!(
                ec2.delete_tags()
                    .resources(id)
                    .set_tags(Some(keys.iter().map(|key| ec2::Tag::builder().key(key).build()).collect()))
            );
        }
        Step::Untag(arn, keys) => send!(elb.remove_tags().resource_arns(arn).set_tag_keys(Some(keys))),
    }
    Ok(())
}

fn is_group(id: &str) -> bool {
    id.starts_with("sg-")
}

fn targets(ids: &[String]) -> Option<Vec<TargetDescription>> {
    Some(ids.iter().map(|id| TargetDescription::builder().id(id).build()).collect())
}

fn mappings(Goal { wanted, subnets, .. }: &Goal<'_>) -> Result<Vec<SubnetMapping>> {
    let count = wanted.allocations.len() + wanted.private_ips.len();
    if count != 0 && count != subnets.len() {
        return Err(Failure::bad_input(format!(
            "it has {count} fixed addresses for {} subnets, and needs one for each",
            subnets.len()
        )));
    }
    let mapping = |(at, (id, _)): (usize, &(String, String))| {
        let mapping = SubnetMapping::builder().subnet_id(id).set_allocation_id(wanted.allocations.get(at).cloned());
        mapping.set_private_ipv4_address(wanted.private_ips.get(at).cloned()).build()
    };
    Ok(subnets.iter().enumerate().map(mapping).collect())
}

fn permissions(rules: &Rules) -> Option<Vec<IpPermission>> {
    let permission = |(Rule { protocol, ports, source }, about): (&Rule, &String)| {
        let rule = IpPermission::builder().ip_protocol(protocol).from_port(ports.0).to_port(ports.1);
        with_source(rule, source, Some(about.clone()).filter(|it| !it.is_empty()))
    };
    Some(rules.iter().map(permission).collect())
}
