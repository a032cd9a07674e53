//! Pools of ready clusters on this machine.

mod refill;

use std::path::PathBuf;
use std::time::Duration;

use careen_api::cluster::validate_name;
use careen_cluster::{Home, Runner};
use careen_components::Settings;
use careen_core::files::{create_private_folder, if_found, read_versioned, versioned, write_atomically};
use careen_core::{Failure, Reporter, Result};
use serde::{Deserialize, Serialize};

pub use self::refill::refill;
use crate::standalone::template::Template;
use crate::standalone::ticket::{self, Listed, Ticket};
use crate::standalone::{TemplateChanges, background, health};

const FORMAT: u64 = 1;
/// A cluster's name has 40 characters, and a spare's ends in nine of its own.
const LONGEST_NAME: usize = 31;

pub(crate) fn pools(home: &Home) -> PathBuf {
    home.path().join("pools")
}

/// The place of a pool, which need not exist.
pub struct Pool {
    pub(crate) home: Home,
    pub(crate) name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Definition {
    size: usize,
    pub(crate) template: Template,
    /// As `CAREEN_OFFLINE` was for `pool set`, so that it does not depend on who causes a refill.
    pub(crate) offline: bool,
    timeout_seconds: u64,
}

impl Definition {
    fn digest(&self, home: &Home) -> Result<String> {
        Ok(format!("{}{}", self.template.digest(home)?, if self.offline { "-offline" } else { "" }))
    }
}

pub struct PoolSettings {
    pub size: usize,
    pub template: TemplateChanges,
    pub runner: Runner,
    /// For each of a new cluster's waits.
    pub timeout: Duration,
    /// Fill the pool before returning.
    pub wait: bool,
}

#[derive(Serialize)]
pub struct PoolStatus {
    pub name: String,
    pub size: usize,
    /// The clusters that wait to be claimed.
    pub ready: Vec<String>,
    pub refilling: bool,
    /// Why the last cluster could not be made.
    pub problem: Option<String>,
}

impl Pool {
    pub fn named(home: &Home, name: &str) -> Result<Self> {
        validate_name(name).map_err(|problems| Failure::from(problems).blame_input())?;
        if name.len() > LONGEST_NAME {
            return Err(Failure::bad_input(format!("a pool's name has at most {LONGEST_NAME} characters")));
        }
        Ok(Self { home: home.clone(), name: name.to_owned() })
    }

    pub fn all(home: &Home) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for entry in if_found(fs_err::read_dir(pools(home)))?.into_iter().flatten() {
            all.extend(Self::named(home, &entry?.file_name().to_string_lossy()).ok().filter(Self::exists));
        }
        all.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(all)
    }

    pub fn exists(&self) -> bool {
        self.folder().is_dir()
    }

    fn folder(&self) -> PathBuf {
        pools(&self.home).join(&self.name)
    }

    fn definition_file(&self) -> PathBuf {
        self.folder().join("pool.json")
    }

    fn problem_file(&self) -> PathBuf {
        self.folder().join("problem.txt")
    }

    fn spares_folder(&self) -> PathBuf {
        self.folder().join("spares")
    }

    fn spares(&self) -> Result<Vec<Listed>> {
        ticket::list(&self.spares_folder())
    }

    pub(crate) fn definition(&self) -> Result<Option<Definition>> {
        let hint = || format!("`careen pool delete {}` removes the pool", self.name);
        read_versioned(&self.definition_file(), FORMAT).map_err(|failure| failure.hint(hint()))
    }

    pub(crate) fn absent(&self) -> Failure {
        let hint = format!("create it with `careen pool set {} --size 1`", self.name);
        Failure::bad_input(format!("there is no pool named {}", self.name)).hint(hint)
    }

    pub async fn set(&self, settings: PoolSettings, reporter: &Reporter) -> Result<()> {
        let old = self.definition()?.map(|old| old.template);
        let template = old.clone().unwrap_or_default().with(&settings.template, &self.home)?;
        let template = template.with_runner(settings.runner, old.is_none(), &self.home, reporter).await?;
        template.check_for_pool(&self.home, reporter).await?;
        let (offline, timeout_seconds) = (Settings::from_env()?.offline, settings.timeout.as_secs());
        let definition = Definition { size: settings.size, template, offline, timeout_seconds };
        definition.digest(&self.home)?;
        // This ticket keeps root at hand until the pool's own folder does. A refused password leaves no pool.
        let placeholder = Ticket::issue(&self.home, &self.name, "")?;
        let secured =
            if definition.template.needs_root() { background::secure_root(&self.home, reporter).await } else { Ok(()) };
        let created = secured.and_then(|()| create_private_folder(&self.spares_folder()));
        placeholder.tear_up().and(created)?;
        write_atomically(&self.definition_file(), versioned(FORMAT, &definition)?, 0o600)?;
        if settings.wait { refill::in_foreground(self, reporter).await } else { background::start_refill(self) }
    }

    /// Clusters that runs have claimed stay until those end.
    pub async fn delete(&self, reporter: &Reporter) -> Result<()> {
        let is_native = self.definition().ok().flatten().is_some_and(|definition| definition.template.needs_root());
        if is_native || ticket::any_needs_root(&self.home, &self.spares_folder())? {
            background::secure_root(&self.home, reporter).await?;
        }
        // A refill sees this, and gives up what it is making.
        if_found(fs_err::remove_file(self.definition_file()))?;
        let _turn = refill::wait_for_turn(self, reporter).await?;
        self.discard(&self.spares()?, reporter).await?;
        Ok(fs_err::remove_dir_all(self.folder())?)
    }

    async fn discard(&self, spares: &[Listed], reporter: &Reporter) -> Result<()> {
        spares.iter().try_for_each(|spare| Ticket::take(&self.home, &spare.path).map(drop))?;
        ticket::reclaim(&self.home, reporter).await
    }

    /// A pool that cannot be read says so in its status, so that it does not hide the others.
    pub fn status(&self) -> PoolStatus {
        let (name, problem) = (self.name.clone(), fs_err::read_to_string(self.problem_file()).ok());
        let mut status = PoolStatus { name, size: 0, ready: Vec::new(), refilling: refill::is_running(self), problem };
        let mut read = || {
            let definition = self.definition()?.ok_or_else(|| Failure::new("its deletion did not finish"))?;
            let observed = refill::observe(self, &definition.digest(&self.home)?)?;
            let ready = observed.iter().filter(|spare| spare.is_fit).filter_map(|spare| spare.ticket.path.file_name());
            (status.size, status.ready) = (definition.size, ready.map(|name| name.display().to_string()).collect());
            Result::<()>::Ok(())
        };
        if let Err(failure) = read() {
            status.problem = Some(failure.to_string());
        }
        status
    }

    /// A healthy spare, if there is one. Those that are not are left for the refill to remove.
    pub(crate) async fn claim(&self, definition: &Definition, reporter: &Reporter) -> Result<Option<Ticket>> {
        let digest = definition.digest(&self.home)?;
        for spare in self.spares()?.iter().filter(|spare| spare.template == digest) {
            let Some(ticket) = Ticket::take(&self.home, &spare.path)? else { continue };
            match health::check_spare(&ticket.cluster).await {
                Ok(()) => return Ok(Some(ticket)),
                Err(failure) => reporter.warn(format!("discarding the spare {}: {failure}", ticket.cluster.name())),
            }
        }
        Ok(None)
    }
}
