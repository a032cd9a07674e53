//! `provider.ssh`, on lab hosts with a real sshd. careen runs on the network between them.

mod adoption;
mod interruptions;
mod lifecycle;
mod second_day;
mod writer;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Host, Lab, Switch, lab_file};
use crate::support::{installed, succeeds};

const PLANE: &str = "control-plane";
const WORKER: &str = "worker";
/// The lab's switch does not carry these, so pods reach each other only through careen's network.
const POD_SUBNET: &str = "10.200.0.0/16";

/// Someone's machine, with the file of the cluster `prod`.
struct Laptop<'a> {
    lab: &'a Lab,
    folder: TempDir,
    _switch: Switch<'a>,
}

impl<'a> Laptop<'a> {
    fn new(lab: &'a Lab) -> Self {
        Self {
            lab,
            folder: tempfile::Builder::new().prefix("a laptop's ").tempdir().unwrap(),
            _switch: lab.keep_switch(),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn server(&self, verb: &str) -> Command {
        let mut command = Command::new(lab_file("server"));
        command.env("LAB", &self.lab.name).arg(verb);
        command
    }

    fn start_sshd(&self, host: &Host<'_>) {
        let mut start = self.server("start");
        succeeds(start.arg(installed("CAREEN_TEST_LAB")).arg(host.number.to_string()).arg(self.path("keys")), b"");
    }

    /// It has an operating system and sshd, and reaches every other host through a router.
    fn blank_host(&self, number: u8) -> Host<'a> {
        let host = self.lab.boot_without_careen(number);
        self.start_sshd(&host);
        succeeds(self.server("blank").arg(number.to_string()), b"");
        host.run(
            "sysctl -qw net.ipv4.conf.{all,eth0}.accept_redirects=0
             ip route add 192.0.2.254 dev eth0; ip route replace 192.0.2.0/24 via 192.0.2.254",
        );
        host
    }

    /// Writes `prod.yaml`. Workers are reached as a user with sudo.
    fn describe(&self, hosts: &[(u8, &str)], mut spec: Value) {
        let host = |(number, role): &(u8, &str)| json!({"address": format!("{}host{number}", if *role == WORKER { "admin@" } else { "" }), "role": role});
        spec["provider"] =
            json!({"ssh": {"hosts": Vec::from_iter(hosts.iter().map(host)), "configFile": "keys/ssh_config"}});
        let cluster =
            json!({"apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": "prod"}, "spec": spec});
        let proxy =
            "{apiVersion: kubeproxy.config.k8s.io/v1alpha1, kind: KubeProxyConfiguration, conntrack: {maxPerCore: 0}}";
        std::fs::write(self.path("prod.yaml"), format!("{cluster}\n---\n{proxy}\n")).unwrap();
    }

    /// `home` stands for the machine that careen runs on.
    fn command_in(&self, home: &str, arguments: &str) -> Command {
        let mut command = self.lab.on_switch(env!("CARGO_BIN_EXE_careen"));
        command
            .env("CAREEN_HOME", self.path(home))
            .env("KUBECONFIG", self.path("kubeconfig"))
            .env_remove("SSH_AUTH_SOCK");
        command.args(arguments.split(' ')).current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    /// Gives standard output and then standard error.
    #[track_caller]
    fn ends_in(&self, home: &str, code: i32, arguments: &str) -> String {
        let Output { status, stdout, stderr } = self.command_in(home, arguments).output().unwrap();
        let said = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
        assert_eq!(status.code(), Some(code), "careen {arguments}:\n{said}");
        said
    }

    #[track_caller]
    fn careen(&self, arguments: &str) -> String {
        self.ends_in("home", 0, arguments)
    }

    /// Runs `then` as soon as the command has printed `mark` in an event, and kills the command. Gives the events until then.
    #[track_caller]
    fn kill_at(&self, arguments: &str, mark: &str, then: impl FnOnce()) -> String {
        let mut command = self.command_in("home", arguments);
        let mut child =
            command.args(["--progress", "json"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, mut seen) =
            (BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap), Vec::new());
        let has_come = lines.by_ref().inspect(|line| seen.push(line.clone())).any(|line| line.contains(mark));
        then();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(
            has_come,
            "careen {arguments} never said {mark}:\n{}",
            seen[seen.len().saturating_sub(10)..].join("\n")
        );
        seen.join("\n")
    }

    fn kubectl_command(&self, kubeconfig: &str, arguments: &str) -> Command {
        let mut command = self.lab.on_switch(installed("CAREEN_TEST_LAB").join("bin/kubectl"));
        command
            .env("HOME", self.folder.path())
            .arg("--kubeconfig")
            .arg(self.path(kubeconfig))
            .args(arguments.split(' '));
        command
    }

    #[track_caller]
    fn kubectl(&self, arguments: &str) -> String {
        succeeds(&mut self.kubectl_command("kubeconfig", arguments), b"")
    }

    /// Each node's name and its kubelet's version.
    fn nodes(&self) -> String {
        self.kubectl("get nodes -o jsonpath={range.items[*]}{.metadata.name}={.status.nodeInfo.kubeletVersion},{end}")
    }

    fn load_busybox(&self) {
        std::fs::copy(installed("CAREEN_TEST_LAB").join("images/busybox.tar"), self.path("busybox.tar")).unwrap();
        self.careen("image load prod busybox.tar");
    }

    #[track_caller]
    fn assert_usable(&self, node: &str) {
        let mut usable = self.lab.on_switch(lab_file("usable"));
        succeeds(usable.arg(self.path("kubeconfig")).args(["--node", node, "--timeout", "180"]), b"");
    }
}

fn spec(version: &str) -> Value {
    json!({"kubernetesVersion": version, "network": {"podSubnet": POD_SUBNET}})
}

fn with_backups(mut spec: Value, to: &str, every: &str) -> Value {
    spec["backups"] = json!({"to": to, "every": every, "keep": 2});
    spec
}

/// What `kill_at` waits for to see a step begin.
fn start_of(step: &str) -> String {
    format!(r#""started","step":"{step}""#)
}
