//! Two commands for one host that kubeadm does not have.

use careen_core::{Reporter, Result};
use careen_supervisor::daemon;
use clap::{ArgMatches, Args, Command, FromArgMatches};

pub(super) const SUPERVISE: &str = daemon::COMMAND;
pub(super) const REMOVE_ETCD_MEMBER: &str = "remove-etcd-member";

#[derive(Args)]
struct Supervise {
    /// Go into the background, unless a supervisor runs already
    #[arg(long)]
    detach: bool,
    #[arg(long = daemon::DETACHED_FLAG, hide = true, conflicts_with = "detach")]
    detached: bool,
}

#[derive(Args)]
struct RemoveEtcdMember {
    /// Its name, its ID or its peer URL
    member: String,
}

pub(super) fn supervise_command() -> Command {
    Supervise::augment_args(Command::new(SUPERVISE)).about("Keep the kubelet running on a host without systemd")
}

pub(super) fn remove_etcd_member_command() -> Command {
    RemoveEtcdMember::augment_args(Command::new(REMOVE_ETCD_MEMBER))
        .about("On a control plane that works, take a dead one's member out of etcd")
}

pub(super) async fn supervise(matches: &ArgMatches) -> Result<()> {
    let Supervise { detach, detached } = Supervise::from_arg_matches(matches)?;
    if detach { daemon::detach().await.map(drop) } else { daemon::run(detached) }
}

pub(super) async fn remove_etcd_member(matches: &ArgMatches, reporter: &Reporter) -> Result<()> {
    let removed = careen_kubeadm::remove_dead_member(&RemoveEtcdMember::from_arg_matches(matches)?.member).await?;
    reporter.detail(format!("[etcd] Removed the etcd member {removed}"));
    Ok(())
}
