//! `careen internal`.

use std::process::ExitCode;
use std::time::Duration;

use careen_api::cluster::ClusterFile;
use careen_cluster::Home;
use careen_core::{Reporter, Result};
use careen_kubeadm::probe::{DnsCheck, probe_this_node};
use careen_lifecycle::provider_for;
use careen_pool::standalone::{Pool, refill, watchdog};
use careen_provider_container::internal as container;
use careen_provider_ssh as ssh;

use crate::args::internal::{Internal, Native, Runner, Ssh};
use crate::finish;

pub(crate) fn run(command: Internal, reporter: &Reporter) -> Result<ExitCode> {
    let outcome = match command {
        Internal::Native(command) => return native(command, reporter),
        Internal::Runner(command) => finish(runner(command, reporter)),
        Internal::Ssh(Ssh::Answer) => finish(ssh::host::answer(reporter)),
        Internal::Ssh(Ssh::Serve) => finish(ssh::host::serve(reporter)),
        Internal::Ssh(Ssh::StopControlPlane) => finish(careen_kubeadm::stop_control_plane()),
        Internal::Ssh(Ssh::Balancer { folder }) => finish(ssh::serve_balancer(&folder)),
        Internal::Backup { from_cluster } => finish(careen_backups::timer::fire(from_cluster, reporter)),
        Internal::HostAgent { address, timeout } => {
            let provider = |folder: &_| provider_for(folder, &ClusterFile::default());
            finish(careen_provider_hosted::serve(address, timeout.0, provider, reporter))
        }
        Internal::Probe { seconds, dns, domain } => {
            let dns = dns.zip(domain).map(|(server, domain)| DnsCheck { server, domain });
            finish(probe_this_node(dns, Duration::from_secs(seconds)))
        }
        Internal::TimePlans => super::autoscale::time_plans(),
        Internal::Refill { pool } => finish(refill(&Pool::named(&Home::from_env()?, &pool)?, reporter)),
        Internal::Watchdog { parent } => finish(watchdog(&Home::from_env()?, parent, reporter)),
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn runner(command: Runner, reporter: &Reporter) -> Result<()> {
    match command {
        Runner::Wait { cluster } => container::wait_for_stop(&cluster, provider_for, reporter).await,
        Runner::Answer { cluster } => Box::pin(container::answer(&cluster, provider_for, reporter)).await,
        Runner::Machines { cluster } => container::list_machines(&cluster, provider_for),
        Runner::Receive { path, size } => container::receive(&path, size),
        Runner::Relay { settings } => container::outer_end(&settings, reporter).await,
        Runner::RelayPeer { shared_loopback } => container::inner_end(&shared_loopback).await,
    }
}

/// Most of these enter namespaces, which a process can do only while it has one thread.
#[cfg(target_os = "linux")]
fn native(command: Native, reporter: &Reporter) -> Result<ExitCode> {
    use careen_provider_local::{internal, root_helper};
    let outcome = match command {
        Native::Privileged => finish(internal::privileged(reporter)),
        Native::Daemon => internal::daemon(),
        Native::Autoscaler => finish(internal::autoscaler(reporter)),
        Native::NodeInit { .. } => internal::node_init(),
        Native::Enter { pid, command } => return internal::enter(pid, &command).map(ExitCode::from),
        Native::RootHelperStart => root_helper::start(),
        Native::RootHelper => root_helper::serve(),
        Native::RootHelperCall => return root_helper::call().map(ExitCode::from),
        Native::Host { arguments } => {
            internal::confine_cgroups()?;
            let agent = [vec!["internal".into(), "host-agent".into()], arguments].concat();
            return internal::container_init(&agent).map(ExitCode::from);
        }
        Native::RunnerInit { cluster } => {
            let wait = ["internal".into(), "runner".into(), "wait".into(), cluster];
            return internal::container_init(&wait).map(ExitCode::from);
        }
    };
    outcome.map(|()| ExitCode::SUCCESS)
}

#[cfg(not(target_os = "linux"))]
fn native(_: Native, _: &Reporter) -> Result<ExitCode> {
    super::require_linux("internal").map(|()| ExitCode::FAILURE)
}
