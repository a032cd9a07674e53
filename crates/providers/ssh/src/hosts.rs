//! Reaching all of a cluster's hosts, and finding its state on them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use careen_api::cluster::{ClusterFile, Role, SshSpec};
use careen_core::{Context, Failure, Reporter, Result};
use careen_pki::Certificate;
use futures::{StreamExt, stream};
use itertools::Itertools;

use crate::session::{Holder, Opening, Session};
use crate::ssh::Destination;
use crate::state::State;
use crate::survey::Survey;

/// A jump host's sshd drops new connections while ten are logging in.
const AT_ONCE: usize = 8;

pub(crate) struct Hosts {
    /// Those of the file, in its order.
    pub listed: Vec<Result<Rc<Session>>>,
    pub state: Option<State>,
    /// The state's hosts that answered and are still the cluster's, listed or not, by their Nodes' names.
    pub members: BTreeMap<String, Rc<Session>>,
    /// The rest of the state's, each with the reason.
    pub missing: BTreeMap<String, Failure>,
}

pub(crate) fn ssh_of(file: &ClusterFile) -> Result<&SshSpec> {
    file.spec.provider.ssh().context("the file has no provider.ssh")
}

impl Hosts {
    /// Takes no lock.
    pub(crate) async fn look(name: &str, file: &ClusterFile) -> Result<Self> {
        Self::open(name, ssh_of(file)?, None).await.map_err(Failure::new)
    }

    /// Locks all that answer, or none, so that two commands cannot each wait for the other.
    pub(crate) async fn lock(name: &str, file: &ClusterFile, reporter: &Reporter) -> Result<Self> {
        let (ssh, step) = (ssh_of(file)?, reporter.start("hosts", "Reaching the hosts"));
        for attempt in 0.. {
            match Self::open(name, ssh, Some(&Holder::new())).await {
                Ok(hosts) => {
                    step.finish();
                    return Ok(hosts);
                }
                // The first may be a command that has only just ended.
                Err(busy) if attempt == 1 => step.note(format!("Waiting: {busy}")),
                Err(_) => {}
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(200..1000) * (attempt + 1).min(5))).await;
        }
        Err(Failure::new("the hosts stayed locked"))
    }

    /// An error says who holds a lock.
    async fn open(name: &str, ssh: &SshSpec, holder: Option<&Holder>) -> Result<Self, String> {
        let listed = open_all(ssh.hosts.iter().map(|host| &host.address), ssh, holder).await?;
        // A worker's word would let whoever has broken into one decide what the cluster is.
        let planes = listed.iter().zip(&ssh.hosts).filter(|(_, host)| host.role == Role::ControlPlane);
        let mut sources = planes.filter_map(|(session, _)| session.as_ref().ok()).cloned().collect_vec();
        let Some((first, authorities)) = newest_state(name, &sources) else {
            return Ok(Self { listed, state: None, members: BTreeMap::new(), missing: BTreeMap::new() });
        };
        let is_listed = |node: &str, address: &String| {
            ssh.hosts.iter().any(|host| host.address == *address)
                || listed.iter().flatten().any(|it| node_of(&it.survey, &first, &authorities) == Some(node))
        };
        let others = first.hosts.iter().filter(|(node, entry)| !is_listed(node, &entry.address)).collect_vec();
        let opened = open_all(others.iter().map(|(_, entry)| &entry.address), ssh, holder).await?;
        let planes = opened.iter().zip(&others).filter(|(_, (_, entry))| entry.role == Role::ControlPlane);
        sources.extend(planes.filter_map(|(session, _)| session.as_ref().ok()).cloned());
        sources.retain(|session| session.survey.state.as_ref().is_some_and(|state| state.id == first.id));
        let state = newest_state(name, &sources).map_or_else(|| first.clone(), |(state, _)| state);

        let addresses = ssh.hosts.iter().map(|host| &host.address).chain(others.iter().map(|(_, it)| &it.address));
        let all: Vec<_> = addresses.zip(listed.iter().chain(&opened)).collect();
        let (mut members, mut missing) = (BTreeMap::new(), BTreeMap::new());
        for (node, entry) in &state.hosts {
            let mut sessions = all.iter().filter_map(|(_, session)| session.as_ref().ok());
            match sessions.find(|session| node_of(&session.survey, &state, &authorities) == Some(node)) {
                Some(session) => drop(members.insert(node.clone(), session.clone())),
                None => {
                    let tried = all.iter().find(|(address, _)| **address == entry.address);
                    let wiped = || Failure::new(format!("{} has nothing of the cluster's", entry.address));
                    missing
                        .insert(node.clone(), tried.and_then(|it| it.1.as_ref().err().cloned()).unwrap_or_else(wiped));
                }
            }
        }
        Ok(Self { listed, state: Some(state), members, missing })
    }

    pub(crate) fn unreachable(&self) -> Vec<String> {
        self.listed.iter().filter_map(|session| session.as_ref().err()).map(Failure::explained).collect()
    }

    /// Each that answered, once.
    pub(crate) fn all(&self) -> Vec<Rc<Session>> {
        self.listed.iter().flatten().chain(self.members.values()).unique_by(|it| Rc::as_ptr(it)).cloned().collect()
    }

    /// The state of a cluster that has been usable.
    pub(crate) fn finished_state(&self, name: &str) -> Result<State> {
        match &self.state {
            Some(state) if state.record.finished => Ok(state.clone()),
            Some(_) => {
                Err(Failure::new(format!("the cluster {name} was never finished")).hint("run `careen up` again"))
            }
            None => {
                let none = Failure::new(format!("no control plane that answers has the cluster {name}"));
                Err(self.unreachable().into_iter().fold(none, Failure::because))
            }
        }
    }
}

async fn open_all(
    addresses: impl Iterator<Item = &String>,
    ssh: &SshSpec,
    holder: Option<&Holder>,
) -> Result<Vec<Result<Rc<Session>>>, String> {
    let open = async |address: &String| {
        let destination = Destination { address: address.clone(), config_file: ssh.config_file.clone() };
        match Session::open(destination, holder).await {
            Ok(Opening::Open(session)) => Ok(Ok(session.into())),
            Ok(Opening::Busy(other)) if holder.is_some_and(|own| own.description == other) => {
                Ok(Err(Failure::new(format!("{address} is the same machine as another of the hosts"))))
            }
            Ok(Opening::Busy(other)) => Err(format!("the careen of {other} is at work on {address}")),
            Err(failure) => Ok(Err(failure)),
        }
    };
    stream::iter(addresses).map(open).buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

/// With the CAs of the host that has it.
fn newest_state(name: &str, sessions: &[Rc<Session>]) -> Option<(State, Vec<Certificate>)> {
    let copies = sessions.iter().filter_map(|it| Some((it.survey.state.as_ref()?, &it.survey.authorities)));
    let newest = copies.filter(|(state, _)| state.name() == name).max_by_key(|(state, _)| state.generation);
    newest.map(|(state, authorities)| (state.clone(), authorities.clone()))
}

/// Which of the state's hosts this is. An adoption that was interrupted has not marked them all.
fn node_of<'a>(survey: &Survey, state: &'a State, authorities: &[Certificate]) -> Option<&'a str> {
    let is_adopted = state.inheritance.is_some() && survey.trusts_any_of(authorities);
    let found = state.hosts.iter().find(|(node, entry)| match &survey.member {
        Some(member) => member.id == state.id && member.node == **node && member.address == entry.node_address,
        None => is_adopted && survey.addresses.contains(&entry.node_address),
    });
    found.map(|(node, _)| node.as_str())
}
