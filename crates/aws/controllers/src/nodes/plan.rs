//! What each node needs, given its instance. No I/O.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::NodeAddress;
use tokio::time::Instant;

use crate::cloud_config::Family;
use crate::machine::{Machine, State};
use crate::naming::Names;
use crate::node_cache::{Member, Reading, UNINITIALIZED};

pub(super) const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
const MISSES_BEFORE_DELETION: u32 = 3;

#[derive(Debug, PartialEq)]
pub(super) enum Action<'a> {
    Initialize(&'a Machine, Vec<NodeAddress>),
    SetAddresses(Vec<NodeAddress>),
    SetShutdown(bool),
    Delete,
    /// An event's reason and message.
    Warn(&'static str, String),
}

pub(super) fn for_setup<'a>(
    node: &Member,
    reading: &'a Reading,
    names: &Names<'a>,
    families: &[Family],
) -> Option<Action<'a>> {
    let is_new = node.has_taint(UNINITIALIZED);
    let live = |id: &str| reading.fleet.get(id).filter(|machine| machine.state != State::Terminated);
    let found = match node.instance() {
        Some(id) => live(id).map(|it| &**it).ok_or_else(|| ("InstanceNotFound", format!("There is no instance {id}"))),
        // A provider ID cannot be changed, so none is taken from a reading that may be older than the node's instance.
        None if is_new && node.provider_id.is_empty() && reading.covers(node) => names.find(&node.name),
        None => return None,
    };
    let with_addresses = found.and_then(|machine| Ok((machine, addresses(node, machine, families)?)));
    match with_addresses {
        Ok((machine, addresses)) if is_new => Some(Action::Initialize(machine, addresses)),
        Ok((machine, addresses)) => {
            (machine.state == State::Running && addresses != node.addresses).then_some(Action::SetAddresses(addresses))
        }
        Err((reason, message)) => (is_new && reading.covers(node)).then_some(Action::Warn(reason, message)),
    }
}

/// In cloud-provider-aws' order.
fn addresses(
    node: &Member,
    machine: &Machine,
    families: &[Family],
) -> Result<Vec<NodeAddress>, (&'static str, String)> {
    let mut all = Vec::new();
    for family in if families.is_empty() { &[Family::V4] } else { families } {
        let ips = if *family == Family::V4 { &machine.private_ips } else { &machine.ipv6 };
        all.extend(ips.iter().map(|ip| ("InternalIP", ip)));
        if *family == Family::V4 {
            let Machine { public_ip, private_name, public_name, .. } = machine;
            all.extend([
                ("ExternalIP", public_ip),
                ("InternalDNS", private_name),
                ("Hostname", private_name),
                ("ExternalDNS", public_name),
            ]);
        }
    }
    all.retain(|(_, address)| !address.is_empty());
    // The kubelet's own choices go first, in place of all others of their types.
    let mut chosen = Vec::new();
    for given in &node.provided_ips {
        let Some(ip) = given.parse::<IpAddr>().ok().filter(|ip| !ip.is_unspecified()) else { continue };
        let absent =
            || ("NodeAddressNotFound", format!("The kubelet's --node-ip {ip} is no address of {}", machine.id));
        chosen.push(*all.iter().find(|(_, address)| address.parse() == Ok(ip)).ok_or_else(absent)?);
    }
    all.retain(|(kind, _)| chosen.iter().all(|(taken, _)| taken != kind));
    let has_hostname = all.iter().any(|(kind, _)| *kind == "Hostname");
    let own_hostname = node.addresses.iter().filter(|it| it.type_ == "Hostname" && !has_hostname).cloned();
    let address = |(kind, address): (&str, &String)| NodeAddress { type_: kind.into(), address: address.clone() };
    Ok(chosen.into_iter().chain(all).map(address).chain(own_hostname).collect())
}

struct Suspicion {
    since: Instant,
    last: Instant,
    misses: u32,
    outages: u64,
}

/// The nodes whose instances seem to be gone, by UID.
#[derive(Default)]
pub(super) struct Lifecycle(HashMap<String, Suspicion>);

impl Lifecycle {
    pub(super) fn decide<'a>(
        &mut self,
        node: &Member,
        reading: &Reading,
        region: &str,
        grace: Duration,
    ) -> Option<Action<'a>> {
        let earlier = self.0.remove(&node.uid);
        let (id, is_shut_down) = (node.instance()?, node.has_taint(SHUTDOWN));
        if node.is_ready {
            return is_shut_down.then_some(Action::SetShutdown(false));
        }
        let is_elsewhere =
            || node.provider_id.rsplit('/').nth(1).is_some_and(|zone| !zone.is_empty() && !zone.starts_with(region));
        match reading.fleet.get(id).map(|machine| machine.state) {
            Some(State::Stopped) => return (!is_shut_down).then_some(Action::SetShutdown(true)),
            Some(State::Running | State::Changing) => return None,
            Some(State::Terminated) => {}
            // An account in which nothing of the cluster is found is more likely the wrong one.
            None if reading.fleet.is_empty() || !reading.covers(node) || is_elsewhere() => return None,
            None => {}
        }
        let new = Suspicion { since: reading.began, last: reading.began, misses: 1, outages: reading.outages };
        let mut suspicion = earlier.filter(|earlier| earlier.outages == reading.outages).unwrap_or(new);
        suspicion.misses += u32::from(std::mem::replace(&mut suspicion.last, reading.began) != reading.began);
        let is_sure = suspicion.misses >= MISSES_BEFORE_DELETION && suspicion.last - suspicion.since >= grace;
        self.0.insert(node.uid.clone(), suspicion);
        is_sure.then_some(Action::Delete)
    }

    pub(super) fn forget_all_but<'a>(&mut self, nodes: impl Iterator<Item = &'a Member>) {
        self.0 = nodes.filter_map(|node| self.0.remove_entry(&node.uid)).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> Member {
        Member { uid: "u".into(), provider_id: "aws:///us-east-1a/i-1".into(), ..Member::default() }
    }

    /// A letter a minute: the instance is `r`unning, `t`erminated or `m`issing, or missing after an `o`utage, or the
    /// account is `e`mpty. A dot is no new reading. Gives the minute in which the node is deleted.
    fn deleted_at(node: &Member, readings: &str, grace_minutes: u64) -> Option<usize> {
        let (start, mut lifecycle, mut outages, mut last) = (Instant::now(), Lifecycle::default(), 0, None);
        readings.chars().enumerate().position(|(minute, letter)| {
            outages += u64::from(letter == 'o');
            let state = if letter == 't' { State::Terminated } else { State::Running };
            let id = if "rt".contains(letter) { "i-1" } else { "i-other" };
            let fleet = (letter != 'e').then(|| (id.to_owned(), Machine { state, ..Machine::default() }.into()));
            let (began, asked_for) =
                (start + Duration::from_mins(minute as u64), [("u".into(), Some("i-1".into()))].into());
            if letter != '.' {
                last = Some(Reading { began, fleet: fleet.into_iter().collect(), asked_for, outages });
            }
            lifecycle.decide(node, last.as_ref().unwrap(), "us-east-1", Duration::from_mins(grace_minutes))
                == Some(Action::Delete)
        })
    }

    #[test]
    fn a_node_is_deleted_only_after_three_unbroken_misses_that_span_the_grace_period() {
        for (readings, grace, expected) in [
            ("mmmm", 0, Some(2)),
            ("tttttt", 4, Some(4)),
            ("mmrmmrmmr", 0, None),
            ("mmomomm", 0, Some(6)),
            ("m.......m", 0, None),
            ("eeeeee", 0, None),
        ] {
            assert_eq!(deleted_at(&node(), readings, grace), expected, "{readings}");
        }
        let with_id = |id: &str| Member { provider_id: id.into(), ..node() };
        let uncovered = Member { uid: "newer".into(), ..node() };
        for spared in [
            Member { is_ready: true, ..node() },
            uncovered,
            with_id(""),
            with_id("gce://p/z/i-1"),
            with_id("aws:///eu-west-1a/i-1"),
        ] {
            assert_eq!(deleted_at(&spared, "mmmmmm", 0), None, "{spared:?}");
        }
    }

    #[test]
    fn addresses_follow_the_families_and_the_kubelet_s_choice() {
        let machine = Machine {
            private_ips: vec!["10.0.0.1".into(), "10.0.1.1".into()],
            ipv6: vec!["2001:db8::1".into()],
            public_ip: "192.0.2.1".into(),
            private_name: "ip-10-0-0-1.ec2.internal".into(),
            ..Machine::default()
        };
        let listed = |provided: &str, families: &[Family]| {
            let addresses = vec![NodeAddress { type_: "Hostname".into(), address: "own".into() }];
            let node =
                Member { provided_ips: provided.split_whitespace().map(Into::into).collect(), addresses, ..node() };
            let all = super::addresses(&node, &machine, families).map_err(|(reason, _)| reason)?;
            Ok(all
                .iter()
                .map(|it| it.address.replace("ip-10-0-0-1.ec2.internal", "name"))
                .collect::<Vec<_>>()
                .join(" "))
        };
        assert_eq!(listed("", &[]), Ok("10.0.0.1 10.0.1.1 192.0.2.1 name name".into()));
        assert_eq!(listed("::", &[Family::V6]), Ok("2001:db8::1 own".into()));
        assert_eq!(
            listed("10.0.1.1 2001:db8:0::1", &[Family::V4, Family::V6]),
            Ok("10.0.1.1 2001:db8::1 192.0.2.1 name name".into())
        );
        assert_eq!(listed("10.9.9.9", &[]), Err("NodeAddressNotFound"));
    }
}
