//! One container. It holds no state, so it is replaced whenever it does not suit.

use std::io::PipeWriter;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use careen_cluster::child;
use careen_components::{CAREEN_IN_IMAGE, Cache, RUNNER_REPOSITORY, Settings, sha256};
use careen_core::files::Lock;
use careen_core::{Check, Context, Event, Reporter, Result, Wait};
use serde::de::DeserializeOwned;

use crate::placement::{Placement, VOLUME_MOUNT};
use crate::protocol::Request;
use crate::translate::Bind;

const VOLUME: &str = "careen";
const NAME_LABEL: &str = "careen.dev/container";
const SETTINGS_LABEL: &str = "careen.dev/settings";
pub(crate) const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];
/// The kernel's own limit. Podman's default is 2048, and its -1 reaches a recent runc as none at all.
const MOST_PROCESSES: &str = "--pids-limit=4194304";
pub(crate) const WITH_INPUT: &str = "--interactive";
const MODULES: &str = "/lib/modules";

pub(crate) struct Container<'a> {
    pub(crate) placement: &'a Placement,
    /// The cluster that it runs.
    cluster: &'a str,
    name: String,
}

impl<'a> Container<'a> {
    pub(crate) fn of_cluster(placement: &'a Placement, cluster: &'a str) -> Self {
        Self { placement, cluster, name: format!("careen-{cluster}-{}", placement.owner) }
    }

    /// For work on a snapshot, which outlives its cluster.
    pub(crate) fn of_snapshot(placement: &'a Placement, id: &'a str) -> Self {
        Self { placement, cluster: id, name: format!("careen.snapshot-{id}") }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Gives the image's name, and first builds it if the engine lacks it.
    pub(crate) async fn image(&self, settings: &Settings, reporter: &Reporter) -> Result<String> {
        let engine = &self.placement.engine;
        let cache = Cache::new(settings.clone()).for_linux(&engine.arch)?;
        let name = cache.runner_image_name(reporter).await?;
        let listed = ["images", "--format", "{{.Repository}}:{{.Tag}}", RUNNER_REPOSITORY];
        let present = String::from_utf8(engine.output(&listed, Stdio::null()).await?)?;
        if present.lines().any(|line| line == name) {
            return Ok(name);
        }
        let step = reporter.start("image", format!("Building {name}"));
        // Not a pipe, since an engine would keep the half that a killed careen had written.
        let archive = tempfile::tempfile()?;
        cache.write_runner_image(archive.try_clone()?, &step).await?;
        std::io::Seek::rewind(&mut &archive)?;
        engine.output(&["import", "-", &name], archive.into()).await?;
        for other in present.lines() {
            // The engine keeps those that containers use.
            let _ = engine.output(&["rmi", other], Stdio::null()).await;
        }
        step.finish();
        Ok(name)
    }

    /// The arguments of `run`, and their digest.
    pub(crate) fn settings(&self, image: &str, binds: &[Bind]) -> (Vec<String>, String) {
        let (placement, name) = (self.placement, &self.name);
        let mut options = Vec::from_iter(
            ["--detach", "--pull=never", "--privileged", "--userns=host", "--cgroupns=private", MOST_PROCESSES]
                .map(String::from),
        );
        options.extend([
            format!("--name={name}"),
            format!("--label={NAME_LABEL}={name}"),
            format!("--volume={VOLUME}:{VOLUME_MOUNT}"),
            format!("--env=CAREEN_HOME={}", placement.inner_home().display()),
            format!("--env=CAREEN_CACHE={VOLUME_MOUNT}/cache"),
            "--env=CAREEN_RUNNER=native".into(),
        ]);
        if placement.engine.shares_network {
            options.push("--network=host".into());
            options.extend(Path::new(MODULES).is_dir().then(|| format!("--volume={MODULES}:{MODULES}:ro")));
        }
        options.extend(binds.iter().map(|bind| format!("--mount={}", bind.as_option())));
        options.extend([image, CAREEN_IN_IMAGE, "internal", "runner-init", self.cluster].map(String::from));
        let digest = sha256(options.join("\0").as_bytes())[..16].to_owned();
        options.splice(..0, ["run".into(), format!("--label={SETTINGS_LABEL}={digest}")]);
        (options, digest)
    }

    fn listing(&self, filters: &[String]) -> Vec<String> {
        let all = ["ps".into(), "--all".into(), "--quiet".into(), format!("--filter=label={NAME_LABEL}={}", self.name)];
        all.into_iter().chain(filters.iter().map(|filter| format!("--filter={filter}"))).collect()
    }

    async fn matches(&self, filters: &[String]) -> Result<bool> {
        Ok(!self.placement.engine.output(&self.listing(filters), Stdio::null()).await?.is_empty())
    }

    pub(crate) fn runs(&self) -> Result<bool> {
        let engine = &self.placement.engine;
        let listed = engine.command().args(self.listing(&["status=running".into()])).stdin(Stdio::null()).output();
        Ok(!engine.checked("ps", listed)?.is_empty())
    }

    pub(crate) async fn runs_with(&self, digest: &str) -> Result<bool> {
        self.matches(&["status=running".into(), format!("label={SETTINGS_LABEL}={digest}")]).await
    }

    /// A command that outlives a killed careen holds `lock` until it ends, so it cannot undo the next one's work.
    async fn change(&self, arguments: &[impl AsRef<str>], lock: &Lock) -> Result<()> {
        self.placement.engine.output(arguments, lock.for_child()?).await.map(drop)
    }

    /// In place of any other of its name.
    pub(crate) async fn create(&self, run: &[String], lock: &Lock) -> Result<()> {
        let mut outcome = self.change(run, lock).await;
        // Even if none is listed: a Podman that was killed leaves the name taken.
        if outcome.is_err() {
            self.remove(lock).await?;
            outcome = self.change(run, lock).await;
        }
        outcome.with_context(|| format!("could not start the container {}", self.name))
    }

    /// Its process 1 first stops the cluster.
    pub(crate) async fn stop(&self, lock: &Lock) -> Result<()> {
        if self.runs()? { self.change(&["stop", "-t", "120", &self.name], lock).await } else { Ok(()) }
    }

    pub(crate) async fn remove(&self, lock: &Lock) -> Result<()> {
        let gone = async || {
            let removed = self.change(&["rm", "--force", &self.name], lock).await;
            Ok(if removed.is_ok() || !self.matches(&[]).await? { Check::Ready(()) } else { Check::retrying(removed) })
        };
        Wait::new(format!("the container {} to go", self.name), Duration::from_mins(2)).poll(gone).await
    }

    /// For work on a stopped cluster. Tells whether the container had to be started.
    pub(crate) async fn wake(&self, lock: &Lock, reporter: &Reporter) -> Result<bool> {
        let was_stopped = !self.runs()?;
        if was_stopped {
            let image = self.image(&Settings::from_env()?, reporter).await?;
            self.create(&self.settings(&image, &[]).0, lock).await?;
        }
        Ok(was_stopped)
    }

    /// Does `work` whether the cluster runs or not, and leaves it as it was.
    pub(crate) async fn awake<T>(
        &self,
        lock: &Lock,
        reporter: &Reporter,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let was_stopped = self.wake(lock, reporter).await?;
        let outcome = work.await;
        if was_stopped { self.stop(lock).await.and(outcome) } else { outcome }
    }

    /// The careen inside. `options` are those of `exec`.
    pub(crate) fn careen(&self, options: &[&str]) -> std::process::Command {
        let mut command = self.placement.engine.command();
        command.arg("exec").args(options);
        // By name alone, since a proxy's URL may hold a password.
        let proxies = PROXY_VARIABLES.iter().filter(|name| std::env::var_os(name).is_some());
        command.args(proxies.map(|name| format!("--env={name}"))).args([&self.name, CAREEN_IN_IMAGE]);
        command.args(child::is_logging().then_some("--debug-log"));
        command
    }

    /// Runs one of careen's commands, which holds `lock` as those of [`Self::change`] do.
    pub(crate) async fn run(&self, arguments: &[&str], lock: &Lock, reporter: &Reporter) -> Result<()> {
        self.run_on(&[], arguments, lock.for_child()?, reporter).await
    }

    /// It passes on only the command's warnings and its log.
    pub(crate) async fn run_on(
        &self,
        options: &[&str],
        arguments: &[&str],
        input: Stdio,
        reporter: &Reporter,
    ) -> Result<()> {
        let (mut command, reporter) = (self.careen(options), reporter.clone());
        command.args(arguments);
        let quiet = Reporter::new(move |event| {
            if matches!(event, Event::Warning { .. } | Event::Log { .. }) {
                reporter.emit(event);
            }
        });
        child::run_on(command.into(), input, &quiet).await.map(drop)
    }

    /// As [`Self::run_on`], on what `write` writes. The command must notice if that is cut short.
    pub(crate) async fn feed(
        &self,
        options: &[&str],
        arguments: &[&str],
        write: impl AsyncFnOnce(PipeWriter) -> Result<()>,
        reporter: &Reporter,
    ) -> Result<()> {
        let ((reader, writer), options) = (std::io::pipe()?, [options, &[WITH_INPUT]].concat());
        match futures::join!(self.run_on(&options, arguments, reader.into(), reporter), write(writer)) {
            (Err(refusal), Err(cause)) => Err(refusal.because(cause.to_string())),
            (outcome, _) => outcome,
        }
    }

    pub(crate) async fn ask_for_bytes(&self, request: &Request, reporter: &Reporter) -> Result<Vec<u8>> {
        let mut command = self.careen(&[WITH_INPUT]);
        command.args(["internal", "runner", "answer", self.cluster]);
        child::run(command.into(), Some(&serde_json::to_string(request)?), reporter).await
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, request: &Request, reporter: &Reporter) -> Result<T> {
        Ok(serde_json::from_slice(&self.ask_for_bytes(request, reporter).await?)?)
    }
}
