//! Processor architectures, and the names that different projects give them.

use careen_core::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arch {
    /// As Go, OCI and Debian's packages spell it.
    pub name: &'static str,
    /// As `uname -m` spells it.
    pub machine: &'static str,
    /// Upstream's kubelet is linked against glibc, and starts only through this.
    pub glibc_loader: &'static str,
}

impl Arch {
    pub(crate) fn host() -> Result<Self> {
        Self::named(std::env::consts::ARCH)
    }

    /// In either spelling.
    pub(crate) fn named(name: &str) -> Result<Self> {
        match name {
            "amd64" | "x86_64" => {
                Ok(Self { name: "amd64", machine: "x86_64", glibc_loader: "lib64/ld-linux-x86-64.so.2" })
            }
            "arm64" | "aarch64" => {
                Ok(Self { name: "arm64", machine: "aarch64", glibc_loader: "lib/ld-linux-aarch64.so.1" })
            }
            other => Err(Failure::new(format!("there are no components for {other} processors"))
                .hint("use an amd64 or arm64 machine")),
        }
    }

    /// Whether Linux programs for it run on this machine.
    pub(crate) fn runs_here(self) -> bool {
        cfg!(target_os = "linux") && self.machine == std::env::consts::ARCH
    }

    /// Where Debian keeps shared libraries, relative to the root.
    pub(crate) fn library_folder(self) -> String {
        format!("usr/lib/{}-linux-gnu", self.machine)
    }
}
