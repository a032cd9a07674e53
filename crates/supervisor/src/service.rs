//! What the supervisor knows about each program that it can run.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use careen_core::Result;
use careen_core::files::if_found;

pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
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
                .args(kubeadm_flags(&if_found(fs_err::read_to_string(KUBELET_FLAGS))?.unwrap_or_default())),
        };
        Ok(command)
    }
}

/// Reads `KUBELET_KUBEADM_ARGS` as systemd would: unquote the value, then split it into words.
pub fn kubeadm_flags(file: &str) -> Vec<String> {
    let value = file.lines().find_map(|line| line.strip_prefix("KUBELET_KUBEADM_ARGS=")).unwrap_or_default();
    words(&words(value).join(" "))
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
    }
}
