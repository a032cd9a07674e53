//! What each host of a file is to the cluster, and what it is called there. No I/O.

use std::net::IpAddr;

use careen_api::cluster::{ClusterFile, Provider, Role, SshHost, node_name};
use itertools::Itertools;

use crate::state::State;
use crate::survey::Survey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Blank,
    Member,
    /// It has this cluster's files, and the cluster does not count on it. It is wiped before it joins.
    Former,
    /// A node of a cluster that careen has never had.
    Adoptable,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Placed {
    pub node: String,
    pub address: IpAddr,
    pub standing: Standing,
}

/// A host of the file that has answered.
pub(crate) struct Candidate<'a> {
    pub host: &'a SshHost,
    pub survey: &'a Survey,
    /// Its name, if it is among the state's hosts.
    pub member: Option<&'a str>,
}

/// One for each candidate, and all the problems. Only a set of nodes of one cluster, with no other host, is adoptable.
pub(crate) fn place(name: &str, candidates: &[Candidate<'_>], state: Option<&State>) -> (Vec<Placed>, Vec<String>) {
    let lead = candidates.iter().find(|it| it.survey.api_port.is_some()).map(|it| &it.survey.authorities);
    let is_of_lead =
        |it: &Candidate<'_>| it.survey.owner().is_none() && lead.is_some_and(|own| it.survey.trusts_any_of(own));
    let is_adoption = state.is_none() && candidates.iter().all(is_of_lead);
    let (mut placed, mut problems) = (Vec::new(), Vec::new());
    for candidate in candidates {
        let mut complain = |problem: String| problems.push(format!("{} {problem}", candidate.host.address));
        let standing = standing(name, candidate, state, is_adoption).unwrap_or_else(|problem| {
            complain(problem);
            Standing::Member
        });
        placed.push(identify(candidate, standing, state, &mut complain));
    }
    for [(one, first), (other, second)] in candidates.iter().zip(&placed).array_combinations() {
        let both = format!("{} and {} both have", one.host.address, other.host.address);
        if first.node == second.node && !is_adoption {
            problems.push(format!("{both} the name {}; give one a `name`", first.node));
        }
        if first.address == second.address && !first.address.is_unspecified() {
            problems.push(format!("{both} the address {}; give each a `nodeAddress`", first.address));
        }
    }
    (placed, problems)
}

fn standing(
    name: &str,
    candidate: &Candidate<'_>,
    state: Option<&State>,
    is_adoption: bool,
) -> Result<Standing, String> {
    let Candidate { survey, member, .. } = candidate;
    match (survey.owner(), state) {
        _ if member.is_some() && state.is_some_and(|state| state.record.finished) => Ok(Standing::Member),
        (Some((_, id)), Some(state)) if id == state.id => Ok(Standing::Former),
        (Some((own, _)), None) if own == name => Err(format!(
            "belongs to a cluster {name} that none of the file's control planes has; list one of those, or run `careen \
             backup restore` or `careen down`"
        )),
        (Some((own, _)), _) if own == name => Err(format!("belongs to another cluster that is named {name} too")),
        (Some((own, _)), _) => Err(format!("belongs to the cluster {own}")),
        (None, _) if is_adoption => Ok(Standing::Adoptable),
        (None, _) if survey.is_node() => {
            Err("is a node of another cluster; to adopt that one, list all of its nodes and no other host".into())
        }
        (None, _) => match survey.traces.first() {
            Some(path) => Err(format!("has {path}, which another cluster may need; reset it, or move that away")),
            None => Ok(Standing::Blank),
        },
    }
}

fn identify(
    Candidate { host, survey, member }: &Candidate<'_>,
    standing: Standing,
    state: Option<&State>,
    complain: &mut impl FnMut(String),
) -> Placed {
    let known = member.filter(|_| standing == Standing::Member).and_then(|node| state?.hosts.get_key_value(node));
    let (node, address) = match known {
        Some((node, entry)) => {
            if host.name.as_ref().is_some_and(|it| it != node)
                || host.node_address.is_some_and(|it| it != entry.node_address)
            {
                let own = entry.node_address;
                complain(format!("has joined as {node}, at {own}; to change that, take it out of the cluster first"));
            }
            (node.clone(), Some(entry.node_address))
        }
        None => {
            let earlier = survey.member.as_ref().map(|member| member.node.clone());
            let node = host.name.clone().or(earlier).unwrap_or_else(|| survey.hostname.clone());
            if let Err(why) = node_name(&node) {
                complain(format!("needs a `name`: {why}"));
            }
            (node, host.node_address.or(survey.usual_address))
        }
    };
    match address {
        None => complain("needs a `nodeAddress`".into()),
        Some(address) if !survey.addresses.contains(&address) => {
            complain(format!("does not have the address {address}, only {}", survey.addresses.iter().join(", ")));
        }
        Some(_) => {}
    }
    if standing == Standing::Adoptable && (host.role == Role::ControlPlane) != survey.api_port.is_some() {
        complain("has another role in its cluster; adopt it as it is, and change that afterwards".into());
    }
    Placed { node, address: address.unwrap_or([0, 0, 0, 0].into()), standing }
}

/// `file`, with every host's name and address spelt out.
pub(crate) fn with_names(file: &ClusterFile, placed: &[Placed]) -> ClusterFile {
    let mut file = file.clone();
    if let Provider::Ssh(ssh) = &mut file.spec.provider {
        for (host, placed) in ssh.hosts.iter_mut().zip(placed) {
            (host.name, host.node_address) = (Some(placed.node.clone()), Some(placed.address));
        }
    }
    file
}

#[cfg(test)]
mod tests {
    use careen_pki::{Authority, KeyAlgorithm, PrivateKey, Validity};

    use super::*;
    use crate::state::{Entry, Member};

    fn blank(number: u8) -> Survey {
        let address = IpAddr::from([192, 0, 2, number]);
        Survey {
            hostname: format!("h{number}"),
            addresses: vec![address],
            usual_address: Some(address),
            ..Survey::default()
        }
    }

    fn marked(number: u8, cluster: &str, id: &str) -> Survey {
        let (cluster, id, node, address) =
            (cluster.into(), id.into(), format!("n{number}"), [192, 0, 2, number].into());
        Survey {
            member: Some(Member { cluster, id, node, address, api_servers: Vec::new(), network: None }),
            ..blank(number)
        }
    }

    fn of_kubeadm(numbers: &[u8]) -> Vec<Survey> {
        let validity = Validity { not_before: jiff::Timestamp::UNIX_EPOCH, not_after: jiff::Timestamp::UNIX_EPOCH };
        let ca = Authority::self_signed("a", PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap(), validity).unwrap();
        let node = |&number: &u8| Survey {
            authorities: vec![ca.certificate().clone()],
            api_port: (number == 1).then_some(6443),
            ..blank(number)
        };
        numbers.iter().map(node).collect()
    }

    /// The first is the control plane, and a member if there is a state.
    fn outcome(surveys: &[Survey], state: Option<&State>) -> Result<Vec<(String, Standing)>, Vec<String>> {
        let host = |index: usize| {
            let role = if index == 0 { Role::ControlPlane } else { Role::Worker };
            SshHost { address: format!("a{}", index + 1), role, group: None, name: None, node_address: None }
        };
        let hosts = (0..surveys.len()).map(host).collect_vec();
        let member = |host: &SshHost| state.and((host.role == Role::ControlPlane).then_some("n1"));
        let candidates =
            hosts.iter().zip(surveys).map(|(host, survey)| Candidate { host, survey, member: member(host) });
        let (placed, problems) = place("prod", &candidates.collect_vec(), state);
        if problems.is_empty() {
            Ok(placed.into_iter().map(|it| (it.node, it.standing)).collect())
        } else {
            Err(problems)
        }
    }

    fn state(is_finished: bool) -> State {
        let (address, role, node_address) = ("a1".into(), Role::ControlPlane, [192, 0, 2, 1].into());
        let entry = Entry { address, role, node_address, api_port: 6443, pod_range: None, secret: String::new() };
        let mut state = State { id: "1".into(), hosts: [("n1".into(), entry)].into(), ..State::default() };
        state.record.finished = is_finished;
        state
    }

    #[test]
    fn a_member_keeps_its_name_and_only_this_cluster_s_leftovers_are_wiped() {
        let surveys = [marked(1, "prod", "1"), marked(2, "prod", "1"), blank(3)];
        let standings = |is_finished| outcome(&surveys, Some(&state(is_finished))).unwrap();
        let rest = [("n2".into(), Standing::Former), ("h3".into(), Standing::Blank)];
        assert_eq!(standings(true), [&[("n1".into(), Standing::Member)], &rest[..]].concat());
        assert_eq!(standings(false), [&[("n1".into(), Standing::Former)], &rest[..]].concat());
    }

    #[test]
    fn every_host_of_another_cluster_is_refused() {
        let with_data = Survey { traces: vec!["/var/lib/rancher/k3s".into()], ..blank(5) };
        let surveys = [
            marked(1, "prod", "1"),
            marked(2, "prod", "2"),
            marked(3, "test", "3"),
            of_kubeadm(&[4]).remove(0),
            with_data,
        ];
        let problems = outcome(&surveys, Some(&state(true))).unwrap_err();
        let expected =
            ["a2 belongs to another cluster", "a3 belongs to the cluster test", "a4 is a node of", "a5 has /var"];
        assert!(problems.iter().zip_eq(expected).all(|(problem, start)| problem.starts_with(start)), "{problems:?}");
        assert!(outcome(&[blank(1), marked(2, "prod", "1")], None).unwrap_err()[0].contains("backup restore"));
    }

    #[test]
    fn only_the_nodes_of_one_cluster_with_no_other_host_are_adopted() {
        assert!(outcome(&of_kubeadm(&[1, 2]), None).unwrap().iter().all(|it| it.1 == Standing::Adoptable));
        assert!(outcome(&[of_kubeadm(&[1]), of_kubeadm(&[2])].concat(), None).is_err());
        assert!(outcome(&[of_kubeadm(&[1]), vec![blank(2)]].concat(), None).is_err());
    }

    #[test]
    fn clones_of_one_image_are_told_what_to_set() {
        let problems = outcome(&[blank(1), blank(1)], None).unwrap_err();
        assert!(problems[0].ends_with("`name`") && problems[1].ends_with("`nodeAddress`"), "{problems:?}");
    }
}
