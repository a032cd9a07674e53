//! What the client and the server say to each other.

use serde::{Deserialize, Serialize};

pub(crate) const SOCKET: &str = "/run/careen/supervisor.sock";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceStatus {
    /// It runs, or is about to be started for the first time.
    pub running: bool,
    /// It has said that it serves. A service that never says so is ready once it runs.
    pub ready: bool,
    /// Exits since the last restart request.
    pub failures: u32,
    pub last_exit: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Verb {
    Restart,
    Stop,
    Status,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub verb: Verb,
    pub service: String,
}

pub(crate) type Reply = Result<ServiceStatus, String>;
