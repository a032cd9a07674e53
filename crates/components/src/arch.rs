//! Processor architectures, and the names that different projects give them.

use careen_core::{Failure, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Arch {
    /// As Go, OCI and Debian's packages spell it.
    pub name: &'static str,
    /// As `uname -m` spells it.
    pub machine: &'static str,
}

impl Arch {
    pub(crate) fn host() -> Result<Self> {
        match std::env::consts::ARCH {
            machine @ "x86_64" => Ok(Self { name: "amd64", machine }),
            machine @ "aarch64" => Ok(Self { name: "arm64", machine }),
            other => Err(Failure::new(format!("there are no components for {other} processors"))
                .hint("use an amd64 or arm64 machine")),
        }
    }

    /// Where Debian keeps shared libraries, relative to the root.
    pub(crate) fn library_folder(self) -> String {
        format!("usr/lib/{}-linux-gnu", self.machine)
    }
}
