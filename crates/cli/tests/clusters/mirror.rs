//! `lab/mirror.py`, as the only source of a sandbox's components.

use std::path::{Path, PathBuf};

use crate::harness::{Background, Sandbox};
use crate::support::{attempt, eventually, installed};

/// On a private host, every port is free.
pub(crate) const ADDRESS: &str = "127.0.0.1:8800";

pub(crate) struct Mirror {
    _server: Background,
    log: PathBuf,
}

impl Mirror {
    /// Gives the sandbox an empty cache. One answer in `trouble` is slow or cut, or none if that is 0.
    pub(crate) fn start(sandbox: &mut Sandbox, trouble: u32) -> Self {
        let (log, url) = (sandbox.path("mirror.log"), format!("http://{ADDRESS}"));
        let mut server = sandbox.command("python3");
        server.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../lab/mirror.py")).arg(installed("CAREEN_TEST_LAB"));
        server.args([ADDRESS.rsplit(':').next().unwrap(), "--trouble", &trouble.to_string()]);
        let server = Background(server.stdout(std::fs::File::create(&log).unwrap()).spawn().unwrap());
        eventually("the mirror", || attempt(sandbox.command("curl").args(["-sS", &url])));
        let cache = sandbox.path("cache");
        sandbox.variables.push(("CAREEN_CACHE", cache.into()));
        sandbox.variables.extend(["CAREEN_MIRROR", "CAREEN_REGISTRY_MIRROR"].map(|name| (name, url.clone().into())));
        Self { _server: server, log }
    }

    /// Each request, with its answer's status and trouble.
    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }
}
