//! Hosts from `lab/host`, each in its own namespaces, with careen installed beside the real kubeadm.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::{installed, succeeds};

/// careen, as a link named `kubeadm`. Plain `kubeadm` is the real one.
pub(crate) const DROP_IN: &str = "/opt/careen/kubeadm";

static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub(crate) fn lab_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../lab").join(name)
}

/// A private network. Host N is `hostN`, at 192.0.2.N.
pub(crate) struct Lab {
    pub(crate) name: String,
    _turn: MutexGuard<'static, ()>,
}

impl Lab {
    pub(crate) fn new() -> Self {
        let turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        Self { name: format!("test{}", std::process::id()), _turn: turn }
    }

    pub(crate) fn boot(&self, number: u8) -> Host<'_> {
        let host = self.boot_without_careen(number);
        std::fs::copy(env!("CARGO_BIN_EXE_careen"), host.path("/usr/bin/careen")).unwrap();
        host.run(&format!("mkdir /opt/careen; ln -s /usr/bin/careen {DROP_IN}"));
        host
    }

    pub(crate) fn boot_without_careen(&self, number: u8) -> Host<'_> {
        // Made first, so that a host that fails to boot is taken down too.
        let host = Host { lab: self, number };
        succeeds(self.script("up").arg(installed("CAREEN_TEST_LAB")).arg(number.to_string()), b"");
        host
    }

    /// Keeps the network between the hosts, also while none is up.
    pub(crate) fn keep_switch(&self) -> Switch<'_> {
        succeeds(self.script("switch").arg("up"), b"");
        Switch(self)
    }

    /// A command on the network between the hosts.
    pub(crate) fn on_switch(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &format!("{}-switch", self.name)]).arg(program);
        command
    }

    pub(crate) fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(lab_file("host"));
        command.env("LAB", &self.name).arg(verb);
        command
    }
}

pub(crate) struct Switch<'a>(&'a Lab);

impl Switch<'_> {
    /// From now on this thread can reach the hosts.
    pub(crate) fn enter(lab: &str) {
        let network = std::fs::File::open(format!("/run/netns/{lab}-switch")).unwrap();
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }
}

impl Drop for Switch<'_> {
    fn drop(&mut self) {
        let _ = self.0.script("switch").arg("down").output();
    }
}

pub(crate) struct Host<'a> {
    lab: &'a Lab,
    pub(crate) number: u8,
}

impl Host<'_> {
    /// Where a file of the host is, seen from here.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        let root = succeeds(self.lab.script("root").arg(self.number.to_string()), b"");
        PathBuf::from(format!("{}{path}", root.trim_end()))
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub(crate) fn command(&self, script: &str) -> Command {
        let mut command = self.lab.script("exec");
        command.arg(self.number.to_string()).args(["env", "CAREEN_OFFLINE=1", "bash", "-ec", script]);
        command
    }

    /// Returns standard output.
    pub(crate) fn run(&self, script: &str) -> String {
        succeeds(&mut self.command(script), b"")
    }

    /// Returns standard error.
    pub(crate) fn fails(&self, code: i32, script: &str) -> String {
        let Output { status, stderr, .. } = self.command(script).output().unwrap();
        let errors = String::from_utf8_lossy(&stderr).into_owned();
        assert_eq!(status.code(), Some(code), "{script}:\n{errors}");
        errors
    }

    /// Cuts its power, and boots it again.
    pub(crate) fn reboot(&self) {
        succeeds(self.lab.script("reboot").arg(installed("CAREEN_TEST_LAB")).arg(self.number.to_string()), b"");
    }

    /// With this host's `admin.conf`: a new pod runs on `node`, resolves a Service and connects to it.
    pub(crate) fn assert_usable(&self, node: &str) {
        let mut usable = self.lab.on_switch(lab_file("usable"));
        succeeds(usable.arg(self.path("/etc/kubernetes/admin.conf")).args(["--node", node, "--timeout", "180"]), b"");
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        let _ = self.lab.script("down").arg(self.number.to_string()).output();
    }
}
