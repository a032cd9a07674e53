//! Runs a command inside a node.

use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use careen_cluster::child::LOG_VARIABLE;
use careen_core::{Context, Failure, Result};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::move_into_link_name_space;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::cgroups::Cgroup;
use crate::environment::standardise;
use crate::paths::Paths;
use crate::process_lock;
use crate::system::{this_program, tied_command};

const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";

/// careen's arguments for running a program, which follows them, on a node.
pub(crate) fn enter_arguments(paths: &Paths, node: &str) -> Result<[String; 4]> {
    let stopped =
        || Failure::new(format!("the node {node} is not running")).hint("start the cluster with `careen start`");
    let pid = process_lock::holder(&paths.node_lock(node))?.ok_or_else(stopped)?;
    Ok(["internal".into(), "enter".into(), pid.to_string(), "--".into()])
}

/// A command that runs `program` on a node, and that ends with this process.
pub(crate) fn command_on(paths: &Paths, node: &str, program: &str) -> Result<tokio::process::Command> {
    let mut command = tied_command(this_program()?);
    command.args(enter_arguments(paths, node)?).arg(program);
    Ok(command.into())
}

/// Joins the node whose process 1 is `pid`, runs `command` there, and returns the exit code that a
/// shell would. The caller must have only one thread.
pub fn enter(pid: u32, command: &[OsString]) -> Result<u8> {
    let (program, arguments) = command.split_first().context("there is no command to run")?;
    join(pid).context("could not enter the node")?;
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut child = tied_command(program);
    standardise(&mut child).args(arguments);
    child.envs(["TERM", LOG_VARIABLE].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    child.envs(Path::new(ADMIN_KUBECONFIG).exists().then_some(("KUBECONFIG", ADMIN_KUBECONFIG)));
    let mut child = child.spawn().map_err(|error| {
        let not_found = error.kind() == ErrorKind::NotFound;
        let failure = Failure::from(error).within(format!("could not run {}", program.display()));
        if not_found {
            failure.hint("a node has careen, kubectl, ctr and the programs in the host's /usr")
        } else {
            failure
        }
    })?;

    // A terminal sends its own signals to the child too.
    let from_terminal = |signal| std::io::stdin().is_terminal() && [SIGINT, SIGQUIT].contains(&signal);
    loop {
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1));
        }
        for signal in signals.wait().filter(|signal| *signal != SIGCHLD && !from_terminal(*signal)) {
            // It may have ended in the meantime.
            let _ = Signal::from_named_raw(signal).map(|signal| kill_process(Pid::from_child(&child), signal));
        }
    }
}

fn join(pid: u32) -> Result<()> {
    // All are opened first: entering the mount namespace hides the host's /proc.
    let namespaces =
        ["cgroup", "ipc", "uts", "net", "pid", "mnt"].map(|kind| fs_err::File::open(format!("/proc/{pid}/ns/{kind}")));
    Cgroup::of_process(&pid.to_string())?.join()?;
    for namespace in namespaces {
        move_into_link_name_space(namespace?.file().as_fd(), None)?;
    }
    Ok(())
}
