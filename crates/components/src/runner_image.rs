//! The image of a container that stands in for a Linux host: a careen, and the programs that its nodes borrow.

use std::io::Write;
use std::path::Path;

use careen_core::{Reporter, Result};

use crate::file_tree::FileTree;
use crate::{Cache, base_system, blocking, sha256, unpack};

pub const RUNNER_REPOSITORY: &str = "localhost/careen-runner";
pub const CAREEN_IN_IMAGE: &str = "/usr/local/bin/careen";

/// For `careen exec`.
const TOOLS: &str = "awk bash chmod chown cut date dd df diff du echo env false findmnt gzip head hostname id kill ln \
    mkdir mv printf ps readlink sed sha256sum sort stat sync tail tar tee test timeout touch tr true uname wc xargs";
/// The components may be linked against any part of glibc, and an old one loads the last two to look up names.
const GLIBC: [&str; 8] = [
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libnss_dns.so.2",
    "libnss_files.so.2",
];
const DATA: [&str; 3] = ["etc/os-release", "etc/protocols", "etc/services"];

impl Cache {
    /// It changes with the build of careen.
    pub async fn runner_image_name(&self, reporter: &Reporter) -> Result<String> {
        let careen = fs_err::metadata(self.linux_careen(reporter).await?)?;
        let stamp = format!("{:?}", (careen.len(), careen.modified()?, self.base_system_root()?.file_name()));
        Ok(format!("{RUNNER_REPOSITORY}:{}-{}", env!("CARGO_PKG_VERSION"), &sha256(stamp.as_bytes())[..12]))
    }

    /// As one tar archive of its files, which every engine can import.
    pub async fn write_runner_image(&self, output: impl Write + Send + 'static, reporter: &Reporter) -> Result<()> {
        let (careen, arch) = (self.linux_careen(reporter).await?, self.arch()?);
        let root = self.base_system(reporter).await?;
        blocking(move || {
            let mut tree = FileTree::new(&root, arch);
            let is_there = |path: &Path| unpack::resolve(&root, path).is_ok_and(|found| found.exists());
            base_system::add_programs(&mut tree, &root, &Vec::from_iter(TOOLS.split_whitespace()))?;
            for library in GLIBC.map(|name| tree.library(name)).iter().filter(|path| is_there(path)) {
                tree.add_from_root(library)?;
            }
            DATA.iter().filter(|path| is_there(path.as_ref())).try_for_each(|path| tree.add_data(path))?;
            tree.add_program(CAREEN_IN_IMAGE.trim_start_matches('/'), &careen)?;
            tree.write_layer(output)
        })
        .await
    }
}
