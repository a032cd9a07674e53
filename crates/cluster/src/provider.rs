//! What careen asks of whoever makes a cluster.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use careen_components::Settings;
use careen_core::{Failure, Reporter, Result};
use serde::Serialize;
use serde_json::Value;

use crate::{Access, Consent, Home, Machine, Maintenance, Origin, Runner, dump};

/// One cluster at its provider, which need not exist yet.
///
/// Any method may be killed at any point, and called again. Those with a default are abilities that a provider may lack.
#[async_trait(?Send)]
pub trait ClusterProvider {
    /// Finds what `up` would refuse, as far as that is cheap. It fetches and makes nothing.
    async fn preflight(&self, _options: &UpOptions, _reporter: &Reporter) -> Result<()> {
        Ok(())
    }

    /// Makes the cluster match its file, and tells whether that took a change. It returns once the cluster is usable,
    /// unless something else does the work; [`Self::progress`] then tells when.
    async fn up(&self, options: &UpOptions, reporter: &Reporter) -> Result<bool>;

    /// An error says nothing about the cluster: ask again.
    async fn progress(&self) -> Result<Progress>;

    async fn down(&self, consent: Consent, reporter: &Reporter) -> Result<Deletion>;

    /// Writes logs and objects into `target`, without their credentials.
    async fn dump(&self, target: &Path, reporter: &Reporter) -> Result<()>;

    /// The dump as a `.tar.gz`.
    async fn dump_archive(&self) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        self.dump(folder.path(), &Reporter::silent()).await?;
        dump::pack(folder.path())
    }

    /// How long a dump may take before whoever waits for it gives up.
    fn dump_limit(&self) -> Duration {
        Duration::from_mins(1)
    }

    /// Brings this machine's record and kubeconfig up to date, where the cluster keeps its own.
    async fn attach(&self, _reporter: &Reporter) -> Result<()> {
        Ok(())
    }

    fn maintenance(&self) -> Option<&dyn Maintenance> {
        None
    }

    /// Those that can be told without asking the cluster or a cloud.
    fn known_machines(&self) -> Result<Vec<Machine>> {
        Ok(Vec::new())
    }

    /// The ports of this machine that lead to nodes, with the numbers that were picked for them.
    fn known_ports(&self) -> Vec<careen_api::cluster::Port> {
        Vec::new()
    }

    /// For a cluster that had no pod network when it came up, once an add-on has brought one.
    async fn await_pod_network(&self, _options: &UpOptions, _reporter: &Reporter) -> Result<()> {
        Ok(())
    }

    /// Has a throwaway cluster use no processor time until its API is next called. It may just as well run on.
    async fn freeze_until_used(&self, _reporter: &Reporter) -> Result<()> {
        Ok(())
    }

    /// Follows [`Self::freeze_until_used`]. `false` where there is no telling.
    async fn await_freeze(&self, _limit: Duration) -> Result<bool> {
        Ok(false)
    }

    /// What `up` would do.
    async fn plan(&self, _options: &UpOptions, _reporter: &Reporter) -> Result<Preview> {
        Err(self.unsupported())
    }

    /// It may replace this process with the command.
    async fn exec(&self, _node: &str, _command: &[OsString], _reporter: &Reporter) -> Result<Output> {
        Err(self.unsupported())
    }

    async fn stop(&self, _reporter: &Reporter) -> Result<()> {
        Err(self.unsupported())
    }

    /// Starts a stopped cluster as it was.
    async fn start(&self, _components: &Settings, _timeout: Duration, _reporter: &Reporter) -> Result<()> {
        Err(self.unsupported())
    }

    /// Loads an archive, or an engine's image, into `nodes`, or into all if none is named. Returns the images' names.
    async fn load_image(&self, _archive: &Path, _nodes: &[String], _reporter: &Reporter) -> Result<Vec<String>> {
        Err(self.unsupported())
    }

    async fn save_snapshot(&self, _home: &Home, _name: &str, _replace: bool, _reporter: &Reporter) -> Result<()> {
        Err(self.unsupported())
    }

    /// The answer of an ability that it lacks.
    fn unsupported(&self) -> Failure {
        Failure::bad_input("this cluster's provider cannot do that")
    }
}

pub struct UpOptions {
    pub home: Home,
    pub components: Settings,
    /// The file that gets the cluster's context.
    pub kubeconfig: Option<PathBuf>,
    /// For each of the waits that follow the bootstrap.
    pub timeout: Duration,
    /// The snapshot to clone.
    pub snapshot: Option<String>,
    pub consent: Consent,
    /// It is gone after one job, so its data need not survive a power cut.
    pub is_throwaway: bool,
    /// For a local cluster that is new.
    pub runner: Runner,
}

impl UpOptions {
    /// The snapshot to clone, as it is now.
    pub fn origin(&self) -> Result<Option<Origin>> {
        self.snapshot.as_deref().map(|name| self.home.origin(name)).transpose()
    }

    pub fn throwaway(home: Home, components: Settings, timeout: Duration) -> Self {
        let (consent, runner) = (Consent::THROWAWAY, Runner::Native);
        Self { home, components, kubeconfig: None, timeout, snapshot: None, consent, is_throwaway: true, runner }
    }
}

pub enum Progress {
    Waiting(String),
    /// Its API server should answer.
    Reachable {
        access: Access,
        /// Why it is not ready all the same.
        unready: Option<String>,
    },
    Gone(String),
}

impl Progress {
    /// For a kubeconfig that opens only this cluster.
    pub fn ready(kubeconfig: String) -> Self {
        Self::Reachable { access: Access::whole(kubeconfig), unready: None }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Deletion {
    NothingThere,
    Done,
    /// Something else is at work, and this is still there. Ask again.
    Pending(String),
}

/// A provider's plan, for people and for programs.
#[derive(Serialize)]
pub struct Preview {
    #[serde(skip)]
    pub lines: Vec<String>,
    pub actions: Value,
}

impl Preview {
    pub fn of(actions: &[impl Display + Serialize]) -> Result<Self> {
        Ok(Self { lines: actions.iter().map(ToString::to_string).collect(), actions: serde_json::to_value(actions)? })
    }
}

pub struct Output {
    pub code: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}
