//! Ports for an engine whose network is not this machine's, such as one in a Mac's virtual machine.
//!
//! An engine fixes a container's published ports when it makes it. So one process out here listens instead, and carries
//! all connections through one `exec` to its peer inside. It ends with the container.
//!
//! This file is the side that commands use: start it, ask it, end it.

mod load_balancers;
mod outer;
mod tunnel;

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use careen_api::cluster::Protocol;
use careen_cluster::ClusterFolder;
use careen_core::files::{Lock, if_found};
use careen_core::{Check, Context, Result, Wait};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

pub use self::outer::outer_end;
pub use self::tunnel::inner_end;

const FILE: &str = "relay.json";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Routes {
    pub(crate) forwards: Vec<Forward>,
    /// Addresses of this machine's loopback that mean the same in the container.
    pub(crate) shared_loopback: Vec<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Forward {
    pub(crate) protocol: Protocol,
    /// Port 0 picks one, which then stays while it is free.
    pub(crate) outer: SocketAddr,
    pub(crate) inner: SocketAddr,
}

/// Of the last relay that started.
#[derive(Serialize, Deserialize)]
struct State {
    routes: Routes,
    /// Where each forward listens.
    addresses: Vec<SocketAddr>,
}

/// The relay holds it, and keeps its process id in it.
fn lock_file(folder: &ClusterFolder) -> PathBuf {
    folder.path().join("relay.lock")
}

pub(crate) fn runs(folder: &ClusterFolder) -> Result<bool> {
    Ok(lock_file(folder).exists() && Lock::try_acquire(&lock_file(folder))?.is_none())
}

pub(crate) fn addresses(folder: &ClusterFolder) -> Result<Option<Vec<SocketAddr>>> {
    Ok(folder.read::<State>(FILE)?.map(|state| state.addresses))
}

pub(crate) fn reachable(listener: SocketAddr) -> SocketAddr {
    if listener.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, listener.port()).into() } else { listener }
}

/// A refused change leaves the routes as they were.
pub(crate) async fn ensure(folder: &ClusterFolder, routes: &Routes) -> Result<()> {
    let before = folder.read::<State>(FILE)?.map(|state| state.routes).filter(|_| runs(folder).unwrap_or_default());
    if before.as_ref() == Some(routes) {
        return Ok(());
    }
    end(folder).await?;
    start(folder, routes).inspect_err(|_| drop(before.map(|before| start(folder, &before))))
}

fn start(folder: &ClusterFolder, routes: &Routes) -> Result<()> {
    let log = fs_err::File::create(folder.path().join("relay.log"))?.into_file();
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["internal", "runner", "relay"]).arg(serde_json::to_string(&(folder, routes))?);
    let mut relay = command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn()?;
    let mut answer = String::new();
    BufReader::new(relay.stdout.take().context("the relay has no output")?).read_line(&mut answer)?;
    std::thread::spawn(move || relay.wait());
    serde_json::from_str(&answer)
        .with_context(|| format!("the relay ended; see relay.log in {}", folder.path().display()))?
}

pub(crate) async fn end(folder: &ClusterFolder) -> Result<()> {
    let has_ended = async || {
        if !runs(folder)? {
            return Ok(Check::Ready(()));
        }
        let id = if_found(fs_err::read_to_string(lock_file(folder)))?;
        // It may have just ended, or not have written its id yet.
        let _ = id.and_then(|id| Pid::from_raw(id.parse().ok()?)).map(|relay| kill_process(relay, Signal::KILL));
        Ok(Check::Pending("it still runs".to_owned()))
    };
    Wait::new("the relay to end", Duration::from_secs(30)).poll(has_ended).await
}
