//! `careen run`: one command, with a cluster of its own that is gone afterwards.

mod junit;
mod leased;
mod process;
mod signals;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use careen_api::cluster::ClusterFile;
use careen_cluster::{ClusterFolder, Home, Runner};
use careen_components::Settings;
use careen_core::files::write_atomically;
use careen_core::{Context, Failure, Reporter, Result};
use itertools::Itertools;

use self::junit::{Case, Verdict};
pub use self::leased::{LeasedRun, run_leased};
use self::process::{Ending, Group, code_for_signal};
use self::signals::Signals;
use crate::standalone::background::{self, Watchdog};
use crate::standalone::template::Template;
use crate::standalone::ticket::{Ticket, needs_root};
use crate::standalone::{Pool, TemplateChanges, health, logs};

pub struct RunOptions {
    /// To the pool's template, or the default one.
    pub template: TemplateChanges,
    pub pool: Option<Pool>,
    pub runner: Runner,
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub timeout: Option<Duration>,
    /// For each of a new cluster's waits.
    pub cluster_timeout: Duration,
    pub keep_on_failure: bool,
    pub artifacts: Option<PathBuf>,
}

/// Gives the exit code, which is the command's if that ran. A cluster that could not be had is an error.
pub async fn run(home: &Home, mut options: RunOptions, reporter: &Reporter) -> Result<u8> {
    let began = Instant::now();
    if let Some(folder) = &mut options.artifacts {
        *folder = std::path::absolute(&folder)?;
        fs_err::create_dir_all(folder)
            .context("could not use the folder for artifacts")
            .map_err(Failure::blame_input)?;
    }
    let watchdog = Watchdog::start(home)?;
    let (ticket, order) = obtain(home, &options, reporter).await?;
    let signals = Signals::catch()?;
    let mut run = Run { home, options: &options, reporter, signals, watchdog, cases: Vec::new(), since: began };

    let (outcome, has_failed) = match run.start_cluster(&ticket, order).await {
        Ok(()) => {
            let Ending { code, trouble } = run.command(&ticket).await;
            if trouble.is_some() {
                run.check_cluster(&ticket).await;
            }
            (Ok(code), trouble.is_some())
        }
        Err(outcome) => (outcome, true),
    };
    if has_failed {
        run.collect_logs(&ticket).await;
    }
    let name = ticket.cluster.name().to_owned();
    run.dispose(ticket, has_failed && options.keep_on_failure).await;
    run.write_report(&name);
    outcome
}

/// Makes a cluster for `work`, and removes it afterwards, also if this process is killed. `creation` hears of its start.
pub async fn with_cluster<T>(
    home: &Home,
    prefix: &str,
    file: ClusterFile,
    timeout: Duration,
    creation: &Reporter,
    reporter: &Reporter,
    work: impl AsyncFnOnce(&ClusterFolder) -> Result<T>,
) -> Result<T> {
    let template = Template::default().with(&TemplateChanges { file: Some(file), ..Default::default() }, home)?;
    let template = template.with_runner(Runner::from_env()?, true, home, reporter).await?;
    let (_watchdog, ticket) = (Watchdog::start(home)?, Ticket::issue(home, prefix, "")?);
    let outcome = async {
        if template.needs_root() {
            background::secure_root(home, reporter).await?;
        }
        template.create(home, &ticket.cluster, Settings::from_env()?, timeout, creation).await?;
        work(&ticket.cluster).await
    };
    let outcome = outcome.await;
    ticket.remove_cluster(reporter).await.and(outcome)
}

/// A cluster that is still to be made.
struct Order {
    template: Template,
    components: Settings,
}

async fn obtain(home: &Home, options: &RunOptions, reporter: &Reporter) -> Result<(Ticket, Option<Order>)> {
    let definition = options.pool.as_ref().map(Pool::definition).transpose()?.flatten();
    let base = definition.as_ref().map(|definition| definition.template.clone()).unwrap_or_default();
    let template = base.with(&options.template, home)?;
    let template = template.with_runner(options.runner, definition.is_none(), home, reporter).await?;
    let mut order = Order { template, components: Settings::from_env()? };
    if let Some(pool) = &options.pool {
        let obstacle = match definition {
            None if options.template == TemplateChanges::default() => return Err(pool.absent()),
            None => "does not exist",
            Some(definition) if definition.template != order.template => "has another template",
            Some(definition) if order.components.offline && !definition.offline => "was set without CAREEN_OFFLINE",
            Some(definition) => match pool.claim(&definition, reporter).await? {
                Some(ticket) => return Ok((ticket, None)),
                None => {
                    order.components.offline = definition.offline;
                    "has no cluster ready"
                }
            },
        };
        reporter.note(format!("The pool {} {obstacle}, so this run makes its own", pool.name));
    }
    Ok((Ticket::issue(home, "run", "")?, Some(order)))
}

struct Run<'a> {
    home: &'a Home,
    options: &'a RunOptions,
    reporter: &'a Reporter,
    signals: Signals,
    watchdog: Watchdog,
    cases: Vec<Case>,
    /// When the last case ended.
    since: Instant,
}

impl Run<'_> {
    fn record(&mut self, name: &'static str, verdict: Verdict) {
        let took = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        self.cases.push(Case { name, took, verdict });
    }

    /// The error is the whole run's outcome.
    async fn start_cluster(&mut self, ticket: &Ticket, order: Option<Order>) -> Result<(), Result<u8>> {
        let (home, timeout, reporter) = (self.home, self.options.cluster_timeout, self.reporter);
        let start = async {
            if order.as_ref().map_or(needs_root(&ticket.cluster), |order| order.template.needs_root()) {
                background::secure_root(home, reporter).await?;
            }
            let Some(Order { template, components }) = order else { return Ok(()) };
            template.create(home, &ticket.cluster, components, timeout, reporter).await
        };
        let (verdict, outcome) = match self.signals.unless_one_comes(start).await {
            Ok(Ok(())) => (Verdict::Passed, Ok(())),
            Ok(Err(failure)) => (Verdict::ClusterBroken(failure.to_string()), Err(Err(failure))),
            Err(signal) => {
                let why = format!("interrupted by {}", signals::name(signal.as_raw()));
                (Verdict::ClusterBroken(why), Err(Ok(code_for_signal(signal.as_raw()))))
            }
        };
        self.record("cluster up", verdict);
        if outcome.is_err() {
            self.record("command", Verdict::Skipped("there was no cluster".into()));
        }
        outcome
    }

    async fn command(&mut self, ticket: &Ticket) -> Ending {
        let ending = self.start_and_wait(ticket).await;
        let ending =
            ending.unwrap_or_else(|failure| Ending { code: 1, trouble: Some(format!("could not be run: {failure}")) });
        let said = ending.trouble.as_ref().map(|trouble| format!("{} {trouble}", self.options.program.display()));
        said.iter().for_each(|said| self.reporter.warn(said));
        self.record("command", said.map_or(Verdict::Passed, Verdict::Failed));
        ending
    }

    async fn start_and_wait(&mut self, ticket: &Ticket) -> Result<Ending> {
        let mut command = Command::new(&self.options.program);
        command.args(&self.options.arguments).envs(self.options.artifacts.iter().map(|folder| ("ARTIFACTS", folder)));
        command.env("KUBECONFIG", ticket.lend_kubeconfig()?).env("CAREEN_CLUSTER", ticket.cluster.name());
        let started = Group::start(&mut command, &self.watchdog);
        // Only now, so that it takes no processor time from this run's start.
        if let Some(Err(failure)) =
            self.options.pool.as_ref().filter(|pool| pool.exists()).map(background::start_refill)
        {
            self.reporter.warn(failure.to_string());
        }
        let ending = match started {
            Ok(group) => group.wait(self.options.timeout, &mut self.signals).await?,
            Err(error) => Ending::never_begun(&error),
        };
        self.watchdog.forget_group();
        Ok(ending)
    }

    /// Tells a test that failed from one whose cluster broke under it.
    async fn check_cluster(&mut self, ticket: &Ticket) {
        let trouble = health::check(&ticket.cluster).await.err().map(|failure| failure.to_string());
        trouble.iter().for_each(|why| self.reporter.warn(format!("the cluster is broken: {why}")));
        self.record("cluster health", trouble.map_or(Verdict::Passed, Verdict::ClusterBroken));
    }

    async fn collect_logs(&mut self, ticket: &Ticket) {
        let artifacts = self.options.artifacts.as_deref();
        if let Some(folder) = logs::collect(self.home, &ticket.cluster, artifacts, self.reporter).await {
            self.reporter.note(format!("The cluster's logs are in {}", folder.display()));
        }
        self.since = Instant::now();
    }

    /// A cluster that will not go does not change the exit code. The watchdog tries again.
    async fn dispose(&mut self, ticket: Ticket, keep: bool) {
        let name = ticket.cluster.name().to_owned();
        let outcome = if keep && ticket.cluster.exists() {
            self.reporter.note(format!(
                "Kept {name}: `careen kubeconfig get {name}` reaches it, and `careen down {name}` removes it"
            ));
            ticket.tear_up().map(|()| Verdict::Skipped("the cluster was kept".into()))
        } else {
            ticket.remove_cluster(self.reporter).await.map(|()| Verdict::Passed)
        };
        let outcome = outcome.inspect_err(|failure| self.reporter.warn(format!("could not remove {name}: {failure}")));
        self.record("cluster down", outcome.unwrap_or_else(|failure| Verdict::ClusterBroken(failure.to_string())));
    }

    fn write_report(&self, cluster: &str) {
        let Some(folder) = &self.options.artifacts else { return };
        let words = [&self.options.program].into_iter().chain(&self.options.arguments);
        let report = junit::report(cluster, &words.map(|word| word.display()).join(" "), &self.cases);
        if let Err(failure) = write_atomically(&folder.join(format!("junit_{cluster}.xml")), report, 0o644) {
            self.reporter.warn(failure.to_string());
        }
    }
}
