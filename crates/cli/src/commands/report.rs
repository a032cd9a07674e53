//! The commands that only look.

use careen_api::cluster::{ClusterFile, Resolved, Role};
use careen_cluster::{ClusterFolder, Finding, Goal, Home, NodeStatus, Status, Verdict};
use careen_core::{Failure, Result};
use console::style;
use jiff::Timestamp;

use crate::args::{DEFAULT_CLUSTER, Format, Output};
use crate::kubeadm::short_duration;
use crate::output;

pub(super) fn list(home: &Home, output: &Output) -> Result<()> {
    let clusters: Vec<_> = home.clusters()?.iter().map(careen_lifecycle::status).collect();
    let row = |status: &Status| {
        let running = status.nodes.iter().filter(|node| node.running).count();
        let nodes = or_dash(&(!status.nodes.is_empty()).then(|| format!("{running}/{}", status.nodes.len())));
        [status.name.clone(), state(status), nodes, or_dash(&status.kubernetes_version), or_dash(&status.server)]
    };
    output::data(output, &clusters, || {
        output::table(["NAME", "STATE", "NODES", "KUBERNETES", "SERVER"], clusters.iter().map(row))
    })
}

pub(super) async fn status(folder: &ClusterFolder, output: &Output) -> Result<()> {
    let mut status = careen_lifecycle::status(folder);
    status.ask_cluster(folder).await;
    let row = |node: &NodeStatus| {
        let role = if node.role == Role::ControlPlane { "control-plane" } else { "worker" };
        let state = match (node.running, node.ready) {
            (false, _) => "stopped",
            (true, None) => "running",
            (true, Some(true)) => "ready",
            (true, Some(false)) => "not ready",
        };
        [node.name.clone(), role.to_owned(), state.to_owned()]
    };
    let text = || {
        let field = |name: &str, value: &str| format!("{:12}{value}\n", format!("{name}:"));
        let mut text = field("Cluster", &status.name) + &field("State", &state(&status));
        text +=
            &(field("Kubernetes", &or_dash(&status.kubernetes_version)) + &field("Server", &or_dash(&status.server)));
        text.extend(status.runner.map(|runner| field("Runner", &runner.to_string())));
        text.extend(status.ports.iter().map(|port| field("Port", port)));
        text.extend(status.backup.iter().map(|backup| {
            let age = short_duration(Timestamp::now().duration_since(backup.created).as_secs().max(0));
            field("Backup", &format!("{age} ago, {}", backup.location))
        }));
        text.extend(status.problems.iter().map(|problem| field("Problem", problem)));
        text.extend(status.warnings.iter().map(|warning| field("Warning", warning)));
        text + "\n" + &output::table(["NODE", "ROLE", "STATE"], status.nodes.iter().map(row))
    };
    output::data(output, &status, text)
}

fn state(status: &Status) -> String {
    format!("{:?}", status.state).to_lowercase()
}

fn or_dash(value: &Option<String>) -> String {
    value.clone().unwrap_or_else(|| "-".to_owned())
}

pub(super) fn spec(mut file: ClusterFile, full: bool, output: &Output) -> Result<()> {
    file.name.get_or_insert_with(|| DEFAULT_CLUSTER.to_owned());
    let Goal { file, spec, .. } = Goal::new(file, Resolved::default())?;
    match (full, output.format) {
        (true, Some(Format::Json)) => output::data(output, &spec.origins()?, String::new),
        (true, _) => output::print(&spec.to_annotated_yaml()?),
        (false, Some(Format::Json)) => {
            output::data(output, &careen_api::yaml::documents(&file.to_yaml()?)?, String::new)
        }
        (false, _) => output::print(&file.to_yaml()?),
    }
}

pub(super) fn doctor(findings: &[Finding], output: &Output) -> Result<()> {
    let lines = |finding: &Finding| {
        let verdict = match finding.verdict {
            Verdict::Ok => style("ok").green(),
            Verdict::Warning => style("warning").yellow(),
            Verdict::Error => style("error").red(),
        };
        let fix = finding.fix.as_ref().map(|fix| format!("{:18}fix: {fix}\n", "")).unwrap_or_default();
        format!("{verdict:9}{:9}{}\n{fix}", finding.check, finding.detail)
    };
    output::data(output, &findings, || findings.iter().map(lines).collect())?;
    if findings.iter().any(|finding| finding.verdict == Verdict::Error) {
        return Err(Failure::new("this machine cannot run a local cluster").hint("apply the fix under each error"));
    }
    Ok(())
}
