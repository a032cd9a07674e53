//! `down`: resets the cluster's own hosts, and no other.

use careen_api::cluster::ClusterFile;
use careen_cluster::{ClusterFolder, Consent, Deletion, kubeconfig};
use careen_components::Settings;
use careen_core::{Failure, Reporter, Result};
use itertools::Itertools;

use crate::access::close_balancer;
use crate::hosts::Hosts;
use crate::members::{Members, wipe};
use crate::transfer::Supplies;

pub(crate) async fn run(
    folder: &ClusterFolder,
    file: &ClusterFile,
    consent: Consent,
    reporter: &Reporter,
) -> Result<Deletion> {
    let name = folder.name();
    let hosts = Hosts::lock(name, file, reporter).await?;
    if let unreachable @ [_, ..] = &hosts.unreachable()[..] {
        let hint = match unreachable.len() == hosts.listed.len() {
            true => format!("if they are all gone for good, remove {}", folder.path().display()),
            false => "to go on without a dead host, take it out of the file and run `careen down -f FILE`".into(),
        };
        return Err(Failure::new("not every host answers, so none was changed")
            .because(unreachable.join("\n"))
            .hint(hint));
    }
    let mut own = hosts.all();
    // With no state left, as after a `down` that was interrupted, the name is all there is to go by.
    own.retain(|host| {
        let is_marked = |(cluster, id)| cluster == name && hosts.state.as_ref().is_none_or(|state| state.id == id);
        host.survey.owner().is_some_and(is_marked) || hosts.members.values().any(|it| it.address() == host.address())
    });
    let was_there = !own.is_empty() || folder.exists();
    if !own.is_empty() {
        let addresses = own.iter().map(|host| host.address()).join(", ");
        consent.obtain(
            &format!("This deletes the cluster {name} with all its objects, and resets {addresses}."),
            reporter,
        )?;
        let (state, sessions) = (hosts.state.clone().unwrap_or_default(), hosts.members.clone());
        let members = Members::new(state, sessions, Supplies::new(&Settings::from_env()?));
        // What is left of it after an interruption must not pass for a cluster.
        members.update(|state| state.record.finished = false).await?;
        wipe(own, &members.supplies, false, reporter).await?;
    }
    for (node, why) in &hosts.missing {
        reporter.warn(format!("{node} was not reset: {why}"));
    }
    if folder.exists() {
        let _lock = folder.lock(reporter).await?;
        close_balancer(folder).await?;
        kubeconfig::withdraw(folder, reporter).await;
        fs_err::remove_dir_all(folder.path())?;
    }
    Ok(if was_there { Deletion::Done } else { Deletion::NothingThere })
}
