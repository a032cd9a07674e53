//! Docker or Podman, driven through its own command, so that the user's contexts and connections apply.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use careen_cluster::Runner;
use careen_core::{Context, Failure, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::process::Command;

const PATIENCE: Duration = Duration::from_secs(30);
/// The variables that decide which engine a command reaches.
const ADDRESSING: [&str; 8] = [
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "DOCKER_TLS_VERIFY",
    "CONTAINER_HOST",
    "CONTAINER_CONNECTION",
    "CONTAINER_SSHKEY",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Engine {
    pub runner: Runner,
    /// As they were when it was found. After a switch of context, another engine would say that the cluster is gone.
    variables: BTreeMap<String, String>,
    pub(crate) arch: String,
    /// It runs on this very machine, and not in a virtual one or beside the container that careen is in.
    pub(crate) shares_network: bool,
}

impl Engine {
    /// The one that `runner`'s command reaches now, if it can run a cluster.
    pub async fn find(runner: Runner) -> Result<Self> {
        let variables = ADDRESSING.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?)));
        let variables = variables.filter(|(_, value)| !value.is_empty()).collect();
        let engine = Self { runner, variables, arch: String::new(), shares_network: false };
        let info = tokio::time::timeout(PATIENCE, engine.output(&["info", "--format", "{{json .}}"], Stdio::null()));
        let info = info.await.with_context(|| format!("{runner} gave no answer in {PATIENCE:?}"))??;
        let own = rustix::system::uname();
        let own = [own.nodename(), own.release()].map(|name| name.to_string_lossy().into_owned());
        engine.described(&serde_json::from_slice(&info)?, &own)
    }

    /// `own` is this machine's name and kernel. The command `docker` may be Podman's, so either shape is read.
    fn described(mut self, info: &Value, own: &[String; 2]) -> Result<Self> {
        let text =
            |docker: &str, podman: &str| info[docker].as_str().or(info["host"][podman].as_str()).unwrap_or_default();
        let runner = self.runner;
        if let Some(error) = info["ServerErrors"][0].as_str() {
            return Err(Failure::new(format!("{runner} does not answer")).because(error));
        }
        if text("OSType", "os") != "linux" {
            return Err(Failure::new(format!("{runner} does not run Linux containers")));
        }
        let mut options = info["SecurityOptions"].as_array().into_iter().flatten();
        if options.any(|option| option == "name=rootless") || info["host"]["security"]["rootless"] == true {
            return Err(Failure::new(format!("{runner} is rootless, and nodes need a container with real root"))
                .hint("use an engine that runs as root; on a Mac, `podman machine set --rootful` makes one"));
        }
        if let Some(context) =
            info["ClientInfo"]["Context"].as_str().filter(|_| !self.variables.contains_key("DOCKER_HOST"))
        {
            self.variables.insert("DOCKER_CONTEXT".into(), context.into());
        }
        self.arch = text("Architecture", "arch").into();
        self.shares_network = [text("Name", "hostname"), text("KernelVersion", "kernel")] == *own;
        Ok(self)
    }

    pub(crate) fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(self.runner.to_string());
        for name in ADDRESSING {
            command.env_remove(name);
        }
        command.envs(&self.variables);
        command
    }

    pub(crate) async fn output(&self, arguments: &[impl AsRef<str>], input: Stdio) -> Result<Vec<u8>> {
        let verb = arguments.first().map_or("", AsRef::as_ref);
        tracing::debug!("running {} {verb}", self.runner);
        let mut command = Command::from(self.command());
        let output = command.args(arguments.iter().map(AsRef::as_ref)).stdin(input).output();
        // It has the reading end of a pipe, whose writer must learn when the engine has given up.
        drop(command);
        self.checked(verb, output.await)
    }

    pub(crate) fn checked(&self, verb: &str, output: std::io::Result<std::process::Output>) -> Result<Vec<u8>> {
        let runner = self.runner;
        let output = output.with_context(|| format!("could not run {runner}"))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(Failure::new(format!("`{runner} {verb}` failed")).because(String::from_utf8_lossy(&output.stderr).trim()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn described(info: Value) -> Result<Engine> {
        let blank = Engine { runner: Runner::Docker, variables: [].into(), arch: String::new(), shares_network: false };
        blank.described(&info, &["laptop".into(), "6.8.0".into()])
    }

    #[test]
    fn only_an_engine_of_this_machine_shares_its_network() {
        let docker = |name: &str| json!({"OSType": "linux", "Architecture": "aarch64", "Name": name, "KernelVersion": "6.8.0", "ClientInfo": {"Context": "colima"}});
        let (own, virtual_machine) = (described(docker("laptop")).unwrap(), described(docker("colima")).unwrap());
        assert!(own.shares_network && !virtual_machine.shares_network);
        assert_eq!((&*own.arch, &*own.variables["DOCKER_CONTEXT"]), ("aarch64", "colima"));
        let podman = json!({"host": {"os": "linux", "arch": "amd64", "hostname": "laptop", "kernel": "6.8.0"}});
        assert!(described(podman).unwrap().shares_network);
    }

    #[test]
    fn an_engine_that_cannot_serve_is_told_why() {
        for (info, reason) in [
            (json!({"ServerErrors": ["Cannot connect"]}), "docker does not answer: Cannot connect"),
            (json!({"OSType": "windows"}), "does not run Linux containers"),
            (json!({"OSType": "linux", "SecurityOptions": ["name=rootless"]}), "is rootless"),
            (json!({"host": {"os": "linux", "security": {"rootless": true}}}), "is rootless"),
        ] {
            assert!(described(info).unwrap_err().to_string().contains(reason), "{reason}");
        }
    }
}
