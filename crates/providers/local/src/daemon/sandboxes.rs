//! The pods that a node's CNI has connected. containerd records each before it starts a container, which is well before
//! the API server learns the pod's address.

use std::net::IpAddr;

use careen_core::Result;
use ipnet::IpNet;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::server::RunningNode;

const RESULTS: &str = "/var/lib/cni/results";

#[derive(Clone, Debug, Default)]
pub(super) struct Sandbox {
    pub(super) pod_uid: String,
    /// The node's end of its veth pair.
    pub(super) device: String,
    pub(super) addresses: Vec<IpAddr>,
}

/// libcni's `cniCacheV1`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cached {
    cni_args: Vec<(String, String)>,
    result: Attachment,
}

#[derive(Deserialize)]
struct Attachment {
    interfaces: Vec<Interface>,
    ips: Vec<Address>,
}

#[derive(Deserialize)]
struct Interface {
    name: String,
}

#[derive(Deserialize)]
struct Address {
    address: IpNet,
}

/// Records outlast a restart, which their devices do not. One that is being written is seen at the next change.
pub(super) fn on(node: &RunningNode) -> Vec<Sandbox> {
    let read = |entry: std::fs::DirEntry| {
        let Cached { cni_args, result } = serde_json::from_slice(&std::fs::read(entry.path()).ok()?).ok()?;
        let is_veth = |name: &String| name.starts_with("veth") && name.chars().all(|c| c.is_ascii_alphanumeric());
        let device = result.interfaces.into_iter().map(|interface| interface.name).find(is_veth)?;
        node.path("/sys/class/net").join(&device).symlink_metadata().ok()?;
        let (_, pod_uid) = cni_args.into_iter().find(|(name, _)| name == "K8S_POD_UID")?;
        Some(Sandbox { pod_uid, device, addresses: result.ips.iter().map(|ip| ip.address.addr()).collect() })
    };
    let mut found: Vec<_> = node.path(RESULTS).read_dir().into_iter().flatten().flatten().filter_map(read).collect();
    found.sort_by(|a, b| a.addresses.cmp(&b.addresses));
    found
}

pub(super) struct SandboxWatch(Receiver);

impl SandboxWatch {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(Receiver::from_owned_fd_unchecked(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)?))
    }

    /// Adding a node again changes nothing.
    pub(super) fn add(&self, node: &RunningNode) -> Result<()> {
        fs_err::create_dir_all(node.path(RESULTS))?;
        let changes = WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::DELETE;
        Ok(inotify::add_watch(&self.0, node.path(RESULTS), changes).map(drop)?)
    }

    pub(super) async fn changed(&mut self) -> Result<()> {
        Ok(self.0.read(&mut [0; 4096]).await.map(drop)?)
    }
}
