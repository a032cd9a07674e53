//! Notices a component that cannot stay up, so that a wait ends early and with that component's own words.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use careen_core::{Failure, Result};
pub use careen_supervisor::tail;
use jiff::Timestamp;

use crate::cri::{ContainerStatus, Runtime};
use crate::kubelet::NAME as KUBELET;
use crate::layout::Component;
use crate::services::Manager;

/// CRI's event stream is optional, and a service manager has none, so both are asked.
const INTERVAL: Duration = Duration::from_millis(400);
/// A component that waits for another gives up after ten seconds at the soonest. A quicker death is its own fault.
const SHORT_LIFE: Duration = Duration::from_secs(9);
/// Why a container cannot be created at all is told only in the kubelet's log, which costs more to read.
const LOG_INTERVAL: Duration = Duration::from_secs(3);
const OBSTACLES: [&str; 6] = [
    "MountVolume.SetUp failed",
    "ErrImagePull",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

const SHOWN_LINES: usize = 12;
const SHOWN_WIDTH: usize = 500;
/// How a program begins the line that says why it stops, when usage text or a stack trace follows it.
const VERDICTS: [&str; 5] = ["flag provided but not defined", "invalid value", "Error:", "panic:", "fatal error:"];

const PRIVILEGED_PORT: &str = "without root, only an API server whose binary has the file capability NET_BIND_SERVICE, \
                               as upstream's has, can use a port below 1024: choose such an image, or a higher port";

/// Watches the kubelet and the control plane's containers on this host.
pub(crate) struct CrashWatch {
    runtime: Runtime,
    since: Timestamp,
    components: Vec<Component>,
}

impl CrashWatch {
    /// Containers created before `since` belong to an earlier attempt, and their exits do not count.
    pub(crate) fn new(runtime_endpoint: &str, since: Timestamp) -> Result<Self> {
        Ok(Self { runtime: Runtime::at(runtime_endpoint)?, since, components: Component::ALL.to_vec() })
    }

    pub(crate) fn limited_to(self, components: &[Component]) -> Self {
        Self { components: components.to_vec(), ..self }
    }

    /// Runs `wait`, unless something crashes first. A wait that fails by itself gains what the logs say.
    pub(crate) async fn guard<T>(&self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        let mut histories: Vec<_> = self.components.iter().map(|&component| History::new(component)).collect();
        let failure = tokio::select! {
            outcome = wait => match outcome {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            },
            crash = self.first_crash(&mut histories) => return Err(crash),
        };
        Err(match (histories.iter().find_map(History::death), Manager::find()) {
            (Some(death), _) => failure.because(death.to_string()),
            (None, Some(manager)) => failure.because(quote("the kubelet", &manager.log(KUBELET).await)),
            (None, None) => failure,
        })
    }

    async fn first_crash(&self, histories: &mut [History]) -> Failure {
        let manager = Manager::find();
        let mut next_reading = Instant::now() + LOG_INTERVAL;
        loop {
            tokio::time::sleep(INTERVAL).await;
            // Failing to look is no evidence of a crash, and the wait has its own deadline.
            if let Some(manager) = &manager
                && let Ok(Some(exit)) = manager.breakdown(KUBELET).await
            {
                let log = quote("the kubelet", &manager.log(KUBELET).await);
                return Failure::new(format!("the kubelet keeps stopping ({exit})")).because(log);
            }
            if self.observe(histories).await.is_ok()
                && let Some(crash) = culprit(histories).and_then(History::death)
            {
                return crash;
            }
            if let Some(manager) = &manager
                && Instant::now() >= next_reading
                && histories.iter().any(History::never_ran)
            {
                next_reading = Instant::now() + LOG_INTERVAL;
                let log = manager.log(KUBELET).await;
                if let Some(obstacle) = histories.iter_mut().find_map(|history| history.lasting_obstacle(&log)) {
                    return obstacle;
                }
            }
        }
    }

    async fn observe(&self, histories: &mut [History]) -> Result<()> {
        let mut containers = self.runtime.system_containers().await?;
        containers.sort_by_key(|container| container.created_at);
        for history in histories {
            for container in containers.iter().filter(|container| container.is_static(history.component.name())) {
                history.running = container.is_running();
                let is_recent = i128::from(container.created_at) >= self.since.as_nanosecond();
                if is_recent && container.has_exited() && !history.exits.contains_key(&container.created_at) {
                    history.exits.insert(container.created_at, self.runtime.status_of(container).await?);
                }
            }
        }
        Ok(())
    }
}

struct History {
    component: Component,
    running: bool,
    /// By time of creation. The kubelet deletes all but the last dead container, so they are remembered here.
    exits: BTreeMap<i64, ContainerStatus>,
    /// The kubelet's last word on why it cannot create the container.
    obstacle: Option<String>,
}

impl History {
    fn new(component: Component) -> Self {
        Self { component, running: false, exits: BTreeMap::new(), obstacle: None }
    }

    fn never_ran(&self) -> bool {
        !self.running && self.exits.is_empty()
    }

    /// One complaint may be an earlier run's, or a passing fault. A newer one is believed.
    fn lasting_obstacle(&mut self, kubelet_log: &str) -> Option<Failure> {
        let name = self.component.name();
        let (as_field, in_text) = (format!("kube-system/{name}-"), format!("pod \"{name}-"));
        let is_obstacle = |line: &&str| {
            (line.contains(&as_field) || line.contains(&in_text)) && OBSTACLES.iter().any(|words| line.contains(words))
        };
        let line = kubelet_log.lines().rfind(is_obstacle).filter(|_| self.never_ran())?;
        self.obstacle.replace(line.to_owned()).filter(|earlier| earlier != line)?;
        let reason = ["Error: ", " err="].iter().find_map(|label| line.split_once(label)).map_or(line, |split| split.1);
        let hint = format!("check the image and the volumes in {}", self.component.manifest().display());
        Some(Failure::new(format!("the kubelet cannot start {name}")).because(reason.replace('\\', "")).hint(hint))
    }

    fn is_down(&self) -> bool {
        !self.running && !self.exits.is_empty()
    }

    fn short_lives(&self) -> usize {
        let life = |exit: &ContainerStatus| Duration::from_nanos(exit.finished_at.abs_diff(exit.started_at));
        self.exits.values().filter(|exit| exit.started_at == 0 || life(exit) < SHORT_LIFE).count()
    }

    fn death(&self) -> Option<Failure> {
        let (name, last) = (self.component.name(), self.exits.values().next_back().filter(|_| !self.running)?);
        let failure = Failure::new(format!("{name} keeps stopping (exit code {})", last.exit_code));
        let file = tail(Path::new(&last.log_path));
        // Each line of a CRI log starts with a time, a stream and a tag.
        let lines = file.lines().filter_map(|line| line.splitn(4, ' ').nth(3)).chain(last.message.lines());
        let hint = if file.contains("bind: permission denied") {
            PRIVILEGED_PORT.to_owned()
        } else {
            format!("check its extraArgs and patches, which went into {}", self.component.manifest().display())
        };
        Some(failure.because(quote(name, &lines.collect::<Vec<_>>().join("\n"))).hint(hint))
    }
}

/// Only the first component that is down can be the cause, because the later ones need it.
fn culprit(histories: &[History]) -> Option<&History> {
    let index = histories.iter().position(History::is_down)?;
    let (suspect, needed) = (&histories[index], &histories[..index]);
    let had_its_chance = suspect.exits.len() >= 3 && needed.iter().all(|history| history.running);
    (suspect.short_lives() >= 2 || had_its_chance).then_some(suspect)
}

/// The end of a program's log, for an error message, with the line that says why it stopped.
pub fn quote(name: &str, log: &str) -> String {
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(SHOWN_LINES));
    if last.is_empty() {
        return format!("{name} wrote no log");
    }
    let is_verdict = |line: &&&str| VERDICTS.iter().any(|start| line.starts_with(start));
    let verdict = earlier.iter().rfind(is_verdict).filter(|_| !last.iter().any(|line| is_verdict(&line)));
    let shown = verdict.into_iter().flat_map(|line| [line, &"..."]).chain(last);
    let indented = shown.map(|line| format!("\n  {}", &line[..line.floor_char_boundary(SHOWN_WIDTH)]));
    format!("the log of {name} ends:{}", indented.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `lives` are in seconds.
    fn history(component: Component, running: bool, lives: &[i64]) -> History {
        let exit =
            |life: &i64| ContainerStatus { started_at: 1, finished_at: life * 1_000_000_000, ..Default::default() };
        History { running, exits: (0..).zip(lives.iter().map(exit)).collect(), ..History::new(component) }
    }

    fn blamed(etcd: (bool, &[i64]), api_server: (bool, &[i64])) -> Option<Component> {
        let histories =
            [history(Component::Etcd, etcd.0, etcd.1), history(Component::ApiServer, api_server.0, api_server.1)];
        culprit(&histories).map(|history| history.component)
    }

    #[test]
    fn two_quick_deaths_are_a_crash_and_one_is_not() {
        assert_eq!(blamed((true, &[]), (false, &[1])), None);
        assert_eq!(blamed((true, &[]), (false, &[1, 1])), Some(Component::ApiServer));
        assert_eq!(blamed((true, &[]), (true, &[1, 1])), None);
    }

    #[test]
    fn the_component_that_others_need_is_blamed_first() {
        assert_eq!(blamed((false, &[1, 1]), (false, &[1, 1])), Some(Component::Etcd));
        assert_eq!(blamed((false, &[1]), (false, &[1, 1])), None);
    }

    #[test]
    fn giving_up_on_a_slow_dependency_is_no_crash() {
        assert_eq!(blamed((true, &[]), (false, &[20, 20])), None);
        assert_eq!(blamed((false, &[]), (false, &[20, 20, 20])), None);
        assert_eq!(blamed((true, &[]), (false, &[20, 20, 20])), Some(Component::ApiServer));
    }

    #[test]
    fn the_error_is_shown_even_when_usage_text_buries_it() {
        let quoted = quote("etcd", &format!("flag provided but not defined: -x\n{}", "usage\n".repeat(40)));
        assert!(quoted.starts_with("the log of etcd ends:\n  flag provided but not defined: -x\n  ...\n  usage"));
        assert_eq!(quoted.lines().count(), 3 + SHOWN_LINES);
    }
}
