//! A tree of phases, from which follow the run order, `--skip-phases`, the `phase` subcommands and their help.

use std::sync::mpsc;

use careen_core::{Context, Event, Failure, Reporter, Result};
use futures::StreamExt;
use futures::stream::FuturesOrdered;

/// What a user sees of a phase.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    pub name: &'static str,
    pub about: &'static str,
    /// It runs and can be skipped, but help does not list it.
    pub hidden: bool,
    pub children: Vec<Outline>,
}

/// `T` names the task that a phase stands for.
pub(crate) struct Phase<T> {
    name: &'static str,
    about: &'static str,
    hidden: bool,
    concurrent: bool,
    /// Runs before the children.
    task: Option<T>,
    children: Vec<Self>,
}

impl<T> Phase<T> {
    pub(crate) fn new(name: &'static str, about: &'static str, task: T) -> Self {
        Self { task: Some(task), ..Self::group(name, about) }
    }

    pub(crate) fn group(name: &'static str, about: &'static str) -> Self {
        Self { name, about, hidden: false, concurrent: false, task: None, children: Vec::new() }
    }

    pub(crate) fn with(self, children: impl IntoIterator<Item = Self>) -> Self {
        Self { children: children.into_iter().collect(), ..self }
    }

    pub(crate) fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    /// Runs together with the neighbours that are also marked so, as do its children with each other.
    pub(crate) fn concurrent(self) -> Self {
        Self { concurrent: true, children: self.children.into_iter().map(Self::concurrent).collect(), ..self }
    }
}

pub(crate) struct Workflow<T>(pub Vec<Phase<T>>);

impl<T: Copy> Workflow<T> {
    pub(crate) fn outline(&self) -> Vec<Outline> {
        outline(&self.0)
    }

    /// Leaves the selected phases. Names are checked here, before anything runs.
    ///
    /// A phase is named by its path, such as `certs/ca`, and stands for its children too. `skip` wins over `only`.
    pub(crate) fn select(mut self, only: Option<&str>, skip: &[String]) -> Result<Self> {
        let known: Vec<String> = walk(&self.0, "").into_iter().map(|(path, _)| path).collect();
        let mut named = skip.iter().map(String::as_str).chain(only).filter(|name| !name.is_empty());
        if let Some(unknown) = named.find(|name| !known.iter().any(|path| path == name)) {
            let hint = format!("the phases are {}", known.join(", "));
            return Err(Failure::bad_input(format!("invalid phase name: {unknown}")).hint(hint));
        }
        prune(&mut self.0, "", only, skip);
        Ok(self)
    }

    pub(crate) fn tasks(&self) -> Vec<T> {
        walk(&self.0, "").into_iter().filter_map(|(_, phase)| phase.task).collect()
    }

    /// Runs each phase as a step, until one fails.
    pub(crate) async fn run(
        &self,
        reporter: &Reporter,
        perform: impl AsyncFn(T, &Reporter) -> Result<()>,
    ) -> Result<()> {
        run_all(&self.0, "", reporter, &perform).await
    }
}

fn outline<T>(phases: &[Phase<T>]) -> Vec<Outline> {
    let describe = |phase: &Phase<T>| Outline {
        name: phase.name,
        about: phase.about,
        hidden: phase.hidden,
        children: outline(&phase.children),
    };
    phases.iter().map(describe).collect()
}

fn path_to(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}/{name}") }
}

fn walk<'a, T>(phases: &'a [Phase<T>], parent: &str) -> Vec<(String, &'a Phase<T>)> {
    let mut all = Vec::new();
    for phase in phases {
        let path = path_to(parent, phase.name);
        all.push((path.clone(), phase));
        all.extend(walk(&phase.children, &path));
    }
    all
}

fn prune<T>(phases: &mut Vec<Phase<T>>, parent: &str, only: Option<&str>, skip: &[String]) {
    phases.retain_mut(|phase| {
        let path = path_to(parent, phase.name);
        let within = |only: &str| path == only || path.starts_with(&format!("{only}/"));
        if !only.is_none_or(within) {
            phase.task = None;
        }
        prune(&mut phase.children, &path, only, skip);
        !skip.contains(&path) && (phase.task.is_some() || !phase.children.is_empty())
    });
}

async fn run_all<T: Copy>(
    phases: &[Phase<T>],
    parent: &str,
    reporter: &Reporter,
    perform: &impl AsyncFn(T, &Reporter) -> Result<()>,
) -> Result<()> {
    for batch in phases.chunk_by(|left, right| left.concurrent && right.concurrent) {
        if let [phase] = batch {
            run_one(phase, parent, reporter, perform).await?;
            continue;
        }
        // Scripts read the details, so those keep the tree's order. Starts and ends are reported as they happen.
        let start = |phase| async move {
            let (held, details) = mpsc::channel();
            let outer = reporter.clone();
            let holding = Reporter::new(move |event| match event {
                Event::Detail { .. } => drop(held.send(event)),
                _ => outer.emit(event),
            });
            (run_one(phase, parent, &holding, perform).await, details)
        };
        let mut running: FuturesOrdered<_> = batch.iter().map(start).collect();
        while let Some((outcome, details)) = running.next().await {
            details.try_iter().for_each(|event| reporter.emit(event));
            outcome?;
        }
    }
    Ok(())
}

async fn run_one<T: Copy>(
    phase: &Phase<T>,
    parent: &str,
    reporter: &Reporter,
    perform: &impl AsyncFn(T, &Reporter) -> Result<()>,
) -> Result<()> {
    let path = path_to(parent, phase.name);
    let step = reporter.start(phase.name, phase.about);
    if let Some(task) = phase.task {
        perform(task, &step).await.with_context(|| format!("error execution phase {path}"))?;
    }
    Box::pin(run_all(&phase.children, &path, &step, perform)).await?;
    step.finish();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workflow() -> Workflow<char> {
        Workflow(vec![
            Phase::new("certs", "", 'C').with([Phase::new("ca", "", 'a'), Phase::new("ca-2", "", 'b')]),
            Phase::group("addon", "").with([Phase::new("dns", "", 'd'), Phase::new("proxy", "", 'p')]).concurrent(),
        ])
    }

    fn selected(only: Option<&str>, skip: &[&str]) -> Result<String> {
        let skip: Vec<_> = skip.iter().map(|&name| name.into()).collect();
        Ok(workflow().select(only, &skip)?.tasks().into_iter().collect())
    }

    #[test]
    fn a_name_covers_its_children_and_skipping_wins() {
        assert_eq!(selected(None, &[""]).unwrap(), "Cabdp");
        assert_eq!(selected(None, &["certs", "addon/proxy"]).unwrap(), "d");
        assert_eq!(selected(Some("certs"), &["certs/ca"]).unwrap(), "Cb");
        assert_eq!(selected(Some("certs/ca"), &[]).unwrap(), "a");
        assert_eq!(selected(Some("certs/ca"), &["certs"]).unwrap(), "");
    }

    #[test]
    fn an_unknown_name_is_refused_with_the_valid_ones() {
        let failure = selected(None, &["dns"]).unwrap_err();
        assert_eq!(failure.to_string(), "invalid phase name: dns");
        assert!(failure.hint.unwrap().contains("addon/dns"));
    }

    #[tokio::test]
    async fn concurrent_phases_overlap_and_their_details_stay_in_order() {
        let (sender, events) = mpsc::channel();
        let proxy_done = tokio::sync::Notify::new();
        let perform = async |task, step: &Reporter| {
            match task {
                'd' => proxy_done.notified().await,
                'p' => proxy_done.notify_one(),
                _ => return Ok(()),
            }
            step.detail(task);
            Ok(())
        };
        workflow().run(&Reporter::new(move |event| sender.send(event).unwrap()), perform).await.unwrap();
        let detail = |event| if let Event::Detail { step, .. } = event { Some(step) } else { None };
        assert_eq!(events.try_iter().filter_map(detail).collect::<Vec<_>>(), ["addon/dns", "addon/proxy"]);
    }

    #[tokio::test]
    async fn a_failure_names_its_phase_and_stops_the_run() {
        let perform = async |task, _: &Reporter| match task {
            'C' => Ok(()),
            other => Err(Failure::new(other)),
        };
        let failure = workflow().run(&Reporter::silent(), perform).await.unwrap_err();
        assert_eq!(failure.to_string(), "error execution phase certs/ca: a");
    }
}
