//! What plans need to know about the machine, and running its programs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::Path;
use std::process::{Command, Stdio};

use careen_api::kubeadm::EnvVar;
use careen_core::{Context, Failure, Result};
use tokio::io::AsyncWriteExt;

/// The first is the default when no runtime is running yet.
pub(crate) const RUNTIME_SOCKETS: [&str; 3] =
    ["/var/run/containerd/containerd.sock", "/var/run/crio/crio.sock", "/var/run/cri-dockerd.sock"];

/// Where distributions keep what the links in `/etc/ssl/certs` point to.
pub(crate) const TRUST_FOLDERS: [&str; 5] = [
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ca-certificates",
    "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
];

pub(crate) const ROUTE_LOCALNET: &str = "/proc/sys/net/ipv4/conf/all/route_localnet";
const RESOLVED_UPSTREAMS: &str = "/run/systemd/resolve/resolv.conf";

#[derive(Clone, Debug, Default)]
pub(crate) struct Host {
    pub name: String,
    /// The source address of the default route.
    pub address: Option<IpAddr>,
    pub runtime_sockets: Vec<&'static str>,
    pub trust_folders: Vec<&'static str>,
    /// `HTTPS_PROXY` and its kin, which the components inherit.
    pub proxy_variables: Vec<EnvVar>,
    /// Set where `/etc/resolv.conf` names systemd's stub, which pods cannot reach.
    pub resolv_conf: Option<&'static str>,
}

impl Host {
    pub(crate) fn observe() -> Self {
        let existing = |paths: &[&'static str]| paths.iter().copied().filter(|path| Path::new(path).exists()).collect();
        Self {
            name: rustix::system::uname().nodename().to_string_lossy().trim().to_lowercase(),
            address: default_route_source(),
            runtime_sockets: existing(&RUNTIME_SOCKETS),
            trust_folders: existing(&TRUST_FOLDERS),
            proxy_variables: proxy_variables(),
            resolv_conf: runs_resolved().then_some(RESOLVED_UPSTREAMS),
        }
    }
}

/// Connecting a UDP socket sends nothing: it only makes the kernel choose a route. The targets are reserved for
/// documentation, so only a default route leads to them.
fn default_route_source() -> Option<IpAddr> {
    let source = |any: IpAddr, target: IpAddr| {
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect((target, 9)).ok()?;
        Some(socket.local_addr().ok()?.ip())
    };
    source(Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::new(203, 0, 113, 1).into())
        .or_else(|| source(Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1).into()))
}

fn proxy_variables() -> Vec<EnvVar> {
    let text = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    text.filter(|(name, value)| name.to_lowercase().ends_with("_proxy") && !value.is_empty())
        .map(|(name, value)| EnvVar { name, value, value_from: None })
        .collect()
}

fn runs_resolved() -> bool {
    let is_active = || Command::new("systemctl").args(["is-active", "systemd-resolved"]).output();
    Path::new(RESOLVED_UPSTREAMS).exists() && is_active().is_ok_and(|output| output.status.success())
}

pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").exists()
}

pub fn is_in_path(program: &str) -> bool {
    which::which(program).is_ok()
}

pub(crate) fn routes_localnet() -> bool {
    std::fs::read_to_string(ROUTE_LOCALNET).is_ok_and(|setting| setting.trim() != "0")
}

/// Returns standard output. A failure quotes standard error.
pub async fn run(program: &str, arguments: &[&str], input: Option<&str>) -> Result<String> {
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("could not run {program}"))?;
    let feed = child.stdin.take().zip(input);
    let feed = async move {
        if let Some((mut pipe, input)) = feed {
            // A program that stops reading says why in its own words.
            drop(pipe.write_all(input.as_bytes()).await);
        }
    };
    let ((), output) = tokio::join!(feed, child.wait_with_output());
    let output = output?;
    tracing::debug!("{program} {} ended with {}", arguments.first().unwrap_or(&""), output.status);
    if !output.status.success() {
        let problem = format!("{program} {} failed", arguments.join(" "));
        return Err(Failure::new(problem).because(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
