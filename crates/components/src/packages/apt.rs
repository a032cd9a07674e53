//! containerd, etcd and the network tools from Debian 13, whichever Debian the host runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use careen_core::{Context, Failure, Result};
use itertools::Itertools;
use tokio::process::Command;

use super::Unpacked;
use super::tool::{Tool, run};
use crate::arch::Arch;
use crate::staging::Staging;

const SUITE: &str = "trixie";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const DEBIAN_SUITES: [&str; 11] = [
    "bullseye",
    "bookworm",
    "trixie",
    "forky",
    "duke",
    "sid",
    "oldoldstable",
    "oldstable",
    "stable",
    "testing",
    "unstable",
];
/// These need only the C library; what else they depend on is for running them as services.
const WITHOUT_DEPENDENCIES: [&str; 3] = ["containerd", "etcd-client", "etcd-server"];
const WITH_DEPENDENCIES: [&str; 6] = ["iptables", "nftables", "conntrack", "netbase", "slirp4netns", "catatonit"];
/// The host's proxy and credentials still apply. Its hooks would act on the host, so they do not.
const CONFIGURATION: &str = r#"#clear APT::Update;
#clear DPkg;
#clear APT::Default-Release;
#clear APT::Architectures;
APT::Update::Error-Mode "any";
APT::Get::AllowUnauthenticated "false";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Sandbox::User "root";
Acquire::AllowInsecureRepositories "false";
Acquire::Retries "3";
Dir::Cache::archives "archives";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::State::lists "lists";
"#;

pub(super) struct Apt {
    apt_get: Tool,
    dpkg_deb: Tool,
    folder: PathBuf,
    arch: Arch,
}

impl Apt {
    pub(super) fn find(staging: &Staging, arch: Arch) -> Result<Self> {
        let (apt_get, dpkg_deb) = (Tool::find(&["apt-get"], staging)?, Tool::find(&["dpkg-deb"], staging)?);
        Ok(Self { apt_get, dpkg_deb, folder: staging.scratch("apt")?, arch })
    }

    pub(super) async fn unpack(&self) -> Result<Unpacked> {
        for name in ["lists/partial", "archives/partial", "empty"] {
            fs_err::create_dir_all(self.folder.join(name))?;
        }
        fs_err::write(self.folder.join("apt.conf"), CONFIGURATION)?;
        // With nothing installed, apt downloads every library that the packages need.
        fs_err::write(self.folder.join("status"), "")?;
        self.update().await?;

        let archives = self.folder.join("archives");
        let failed = "could not download Debian's packages";
        run(self.private().args(["install", "--download-only", "--yes"]).args(WITH_DEPENDENCIES))
            .await
            .context(failed)?;
        run(self.private().arg("download").args(WITHOUT_DEPENDENCIES).current_dir(&archives)).await.context(failed)?;

        let root = self.folder.join("root");
        let mut versions = BTreeMap::new();
        for file in fs_err::read_dir(&archives)? {
            let path = file?.path();
            if let Some((name, version)) = name_and_version(&path) {
                run(self.dpkg_deb.command().arg("--extract").arg(&path).arg(&root)).await?;
                versions.insert(name, version);
            }
        }
        Ok(Unpacked { root, versions })
    }

    /// Reads Debian 13's package list from the first of the host's sources that has one signed by Debian.
    async fn update(&self) -> Result<()> {
        // apt reads its own sources, in either format.
        let list = ["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"];
        let sources = run(self.apt_get.command().args(list)).await?;
        let mut first_failure = None;
        for mirror in likely_mirrors(&sources) {
            let options = format!("arch={} target=Packages signed-by={KEYRING}", self.arch.name);
            fs_err::write(self.folder.join("sources.list"), format!("deb [{options}] {mirror} {SUITE} main\n"))?;
            match run(self.private().arg("update")).await {
                Ok(_) => return Ok(()),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        let cause = first_failure.unwrap_or_else(|| Failure::new("none of apt's sources is a Debian mirror"));
        Err(cause.within("could not read Debian 13's package list"))
    }

    /// `apt-get` with its sources and all of its state in the staging folder.
    fn private(&self) -> Command {
        let mut command = self.apt_get.command();
        command.args(["-qq", "-c"]).arg(self.folder.join("apt.conf"));
        command.arg("-o").arg(format!("APT::Architecture={}", self.arch.name));
        for (option, name) in [
            ("Dir::State", ""),
            ("Dir::State::status", "status"),
            ("Dir::Cache", ""),
            ("Dir::Log", ""),
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "empty"),
            ("Dir::Etc::Preferences", "preferences"),
            ("Dir::Etc::PreferencesParts", "empty"),
        ] {
            command.arg("-o").arg(format!("{option}={}", self.folder.join(name).display()));
        }
        command
    }
}

/// Vendors name their suites after Debian's too, but only Debian has `-updates` beside them.
fn likely_mirrors(sources: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for line in sources.lines() {
        if let [mirror, suite, "main"] = line.split_whitespace().collect::<Vec<_>>()[..] {
            let release = suite.strip_suffix("-updates");
            if DEBIAN_SUITES.contains(&release.unwrap_or(suite)) {
                found.push((release.is_none(), mirror));
            }
        }
    }
    found.into_iter().sorted_by_key(|(doubtful, _)| *doubtful).map(|(_, mirror)| mirror).unique().collect()
}

/// apt saves a package as `name_version_architecture.deb`.
fn name_and_version(file: &Path) -> Option<(String, String)> {
    let mut parts = file.file_name()?.to_str()?.strip_suffix(".deb")?.split('_');
    Some((parts.next()?.to_owned(), parts.next()?.replace("%3a", ":")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debians_mirror_is_tried_before_a_vendors_and_other_suites_never() {
        let sources = "https://vendor.example/ bookworm main\n\
                       https://other.example/ noble main\n\
                       http://mirror.example/security/ bookworm-security main\n\
                       http://mirror.example/debian/ bookworm main\n\
                       http://mirror.example/debian/ bookworm-updates main\n\
                       https://flat.example/ ./ $(COMPONENT)\n";
        assert_eq!(likely_mirrors(sources), ["http://mirror.example/debian/", "https://vendor.example/"]);
    }
}
