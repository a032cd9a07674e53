//! Asking a running supervisor.

use std::path::{Path, PathBuf};

use careen_core::{Context, Failure, Result};
use rustix::process::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::protocol::{Reply, Request, SOCKET, ServiceStatus, Verb};

pub struct Client {
    socket: PathBuf,
}

impl Client {
    /// This host's supervisor, if it has one.
    pub fn find() -> Option<Self> {
        // One that was killed leaves its socket behind.
        std::os::unix::net::UnixStream::connect(SOCKET).is_ok().then(|| Self { socket: SOCKET.into() })
    }

    pub fn is_process_one(&self) -> bool {
        self.process() == Some(Pid::INIT)
    }

    pub(crate) fn process(&self) -> Option<Pid> {
        let stream = std::os::unix::net::UnixStream::connect(&self.socket).ok()?;
        stream.set_nonblocking(true).ok()?;
        Pid::from_raw(UnixStream::from_std(stream).ok()?.peer_cred().ok()?.pid()?)
    }

    /// The supervisor of the host whose file system is at `root`.
    pub fn under(root: &Path) -> Self {
        Self { socket: root.join(SOCKET.trim_start_matches('/')) }
    }

    /// Returns once the old process, if any, has ended.
    pub async fn restart(&self, service: &str) -> Result<()> {
        self.ask(Verb::Restart, service).await.map(drop).with_context(|| format!("could not restart {service}"))
    }

    /// Returns once the process has ended.
    pub async fn stop(&self, service: &str) -> Result<()> {
        self.ask(Verb::Stop, service).await.map(drop).with_context(|| format!("could not stop {service}"))
    }

    pub async fn status(&self, service: &str) -> Result<ServiceStatus> {
        self.ask(Verb::Status, service).await.with_context(|| format!("could not ask the supervisor about {service}"))
    }

    async fn ask(&self, verb: Verb, service: &str) -> Result<ServiceStatus> {
        let mut stream = UnixStream::connect(&self.socket).await?;
        let request = serde_json::to_string(&Request { verb, service: service.to_owned() })?;
        stream.write_all(format!("{request}\n").as_bytes()).await?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).await?;
        serde_json::from_slice::<Reply>(&reply)?.map_err(Failure::new)
    }
}
