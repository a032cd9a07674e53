//! What the supervisor knows about each program that it can run.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use careen_core::Result;
use careen_core::files::if_found;

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
/// Where the kubelet's packages, for Debian and for Red Hat, keep the administrator's own flags.
const EXTRA_FLAGS: [&str; 2] = ["/etc/default/kubelet", "/etc/sysconfig/kubelet"];
pub const VERIFIER: &str = "careen-verifier";
pub const VERIFIER_CONFIG: &str = "/var/lib/careen/verifier.yaml";

#[derive(Clone, Debug)]
pub enum Service {
    Containerd {
        /// Proxy settings, for image pulls.
        environment: Vec<(String, String)>,
    },
    Kubelet,
    Verifier,
}

impl Service {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Containerd { .. } => "containerd",
            Self::Kubelet => "kubelet",
            Self::Verifier => VERIFIER,
        }
    }

    /// The kubelet and the verifier have nothing to do until they have been configured.
    pub(super) fn starts_at_boot(&self) -> bool {
        match self {
            Self::Containerd { .. } => true,
            Self::Kubelet => Path::new(KUBELET_CONFIG).exists(),
            Self::Verifier => Path::new(VERIFIER_CONFIG).exists(),
        }
    }

    /// Whether it reports readiness through systemd's `NOTIFY_SOCKET`.
    pub(super) fn announces_readiness(&self) -> bool {
        matches!(self, Self::Containerd { .. })
    }

    pub(super) fn command(&self) -> Result<Command> {
        let mut command = Command::new(if matches!(self, Self::Verifier) { "/proc/self/exe" } else { self.name() });
        match self {
            Self::Containerd { environment } => command.envs(environment.iter().cloned()),
            Self::Verifier => command.arg0("careen").args(["verifier", "--config", VERIFIER_CONFIG]),
            Self::Kubelet => command
                .arg("--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf")
                .arg("--kubeconfig=/etc/kubernetes/kubelet.conf")
                .arg(format!("--config={KUBELET_CONFIG}"))
                .args(kubeadm_flags(&text_of(&[KUBELET_FLAGS])?))
                .args(flags_in(&text_of(&EXTRA_FLAGS)?, "KUBELET_EXTRA_ARGS")),
        };
        Ok(command)
    }
}

fn text_of(files: &[&str]) -> Result<String> {
    files.iter().map(|file| Ok(if_found(fs_err::read_to_string(file))?.unwrap_or_default() + "\n")).collect()
}

pub fn kubeadm_flags(file: &str) -> Vec<String> {
    flags_in(file, "KUBELET_KUBEADM_ARGS")
}

/// Reads a variable as systemd would: take its last value, unquote that, then split it into words.
fn flags_in(file: &str, variable: &str) -> Vec<String> {
    let file = file.replace("\r\n", "\n").replace("\\\n", "");
    let value = file.lines().rev().filter_map(|line| line.split_once('=')).find(|(name, _)| name.trim() == variable);
    words(&words(value.unwrap_or_default().1).join(" "))
}

fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', None | Some('"')) => word.get_or_insert_default().extend(characters.next()),
            ('"' | '\'', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            (_, None) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_split_as_systemd_splits_them() {
        let file = r#"KUBELET_KUBEADM_ARGS="--node-ip=10.0.0.1 --node-labels='a=b c' --x=\$HOME;y""#;
        assert_eq!(kubeadm_flags(file), ["--node-ip=10.0.0.1", "--node-labels=a=b c", "--x=$HOME;y"]);
        assert!(kubeadm_flags("KUBELET_KUBEADM_ARGS=\"\"\n").is_empty());
        let edited = "ARGS=--old\n  ARGS=\"--a=1 \\\r\n  --b=2\"\r\n#ARGS=--off\n";
        assert_eq!(flags_in(edited, "ARGS"), ["--a=1", "--b=2"]);
    }
}
