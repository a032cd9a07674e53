//! The system's `ssh`, so that the user's configuration, agent, jump hosts and known hosts apply.

use std::path::PathBuf;
use std::process::Command;

use careen_core::Failure;
use careen_core::shell::quoted;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::layout::PATH;

/// These overrule the user's configuration.
const OPTIONS: [&str; 9] = [
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
    "ControlPersist=no",
    "ForwardAgent=no",
    "RemoteCommand=none",
    "LogLevel=ERROR",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Destination {
    pub address: String,
    pub config_file: Option<PathBuf>,
}

impl Destination {
    /// Runs `line` in the user's shell there.
    pub(crate) fn command(&self, flags: &[&str], line: &str) -> Command {
        let mut ssh = Command::new("ssh");
        if let Some(file) = &self.config_file {
            ssh.arg("-F").arg(file);
        }
        // The options do not reach the ssh for a jump host. This makes its questions fail too.
        ssh.envs([("SSH_ASKPASS_REQUIRE", "force"), ("SSH_ASKPASS", "false")]);
        ssh.args(OPTIONS.iter().flat_map(|option| ["-o", option])).args(flags).args(["--", &self.address, line]);
        ssh
    }

    /// For an ssh that ended before its command began. `said` is its standard error.
    pub(crate) fn unreachable(&self, said: &str) -> Failure {
        let lines = said.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('@')).collect_vec();
        // A changed key comes with a dozen lines, of which the last say what it is about.
        Failure::new(format!("{} cannot be used", self.address))
            .because(lines[lines.len().saturating_sub(2)..].join(" "))
    }
}

/// A line for any login shell that runs `words` as root. Each stays one word, whatever it holds.
pub(crate) fn as_root<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let script = format!(
        r#"set -- env PATH={PATH} SSH_CONNECTION="$SSH_CONNECTION" "$@"; [ "$(id -u)" = 0 ] || set -- sudo -n "$@"; exec "$@""#
    );
    format!("sh -c {} careen {}", quoted(&script), words.into_iter().map(quoted).join(" "))
}
