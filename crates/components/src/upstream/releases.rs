//! The programs that upstream projects publish as release files.

use std::path::Path;

use careen_api::KubernetesVersion;
use careen_core::{Context, Failure, Reporter, Result};
use reqwest::{Client, StatusCode, Url};

use super::downloads::{Downloads, Transfer};
use super::error::Outcome;
use super::http;
use crate::arch::Arch;
use crate::progress::Progress;
use crate::staging::Staging;
use crate::{Program, Settings, blocking, digest, gzip, unpack};

const SLIRP4NETNS: &str = "1.3.6";

#[derive(Clone, Copy)]
enum Packaging {
    Program,
    /// A tar.gz, with the place in the set of each entry that is wanted.
    Archive(fn(&str) -> Option<String>),
}

#[derive(Clone)]
pub(super) struct Release {
    pub name: &'static str,
    pub version: String,
    /// Host and path.
    folder: String,
    file: String,
    checksum_file: String,
    packaging: Packaging,
}

pub(super) fn all(kubernetes: &KubernetesVersion, arch: Arch) -> Vec<Release> {
    let Arch { name: arch, machine, .. } = arch;
    let of_kubernetes = |name: &'static str| Release {
        name,
        version: kubernetes.bare(),
        folder: format!("dl.k8s.io/release/{kubernetes}/bin/linux/{arch}"),
        file: name.to_owned(),
        checksum_file: format!("{name}.sha256"),
        packaging: Packaging::Program,
    };
    let on_github = |name, project: &str, version: &str, file: &str, checksum_file: &str, packaging| Release {
        name,
        version: version.to_owned(),
        folder: format!("github.com/{project}/releases/download/v{version}"),
        file: file.to_owned(),
        checksum_file: checksum_file.to_owned(),
        packaging,
    };
    let versions = careen_api::Release::of(kubernetes);
    let containerd = format!("containerd-static-{}-linux-{arch}.tar.gz", versions.containerd);
    let cni = format!("cni-plugins-linux-{arch}-v{}.tgz", versions.cni_plugins);
    vec![
        of_kubernetes("kubelet"),
        of_kubernetes("kubectl"),
        on_github(
            "containerd",
            "containerd/containerd",
            versions.containerd,
            &containerd,
            &format!("{containerd}.sha256sum"),
            Packaging::Archive(|entry| {
                ["bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr"].contains(&entry).then(|| entry.to_owned())
            }),
        ),
        on_github(
            "runc",
            "opencontainers/runc",
            versions.runc,
            &format!("runc.{arch}"),
            "runc.sha256sum",
            Packaging::Program,
        ),
        on_github(
            "cni-plugins",
            "containernetworking/plugins",
            versions.cni_plugins,
            &cni,
            &format!("{cni}.sha256"),
            Packaging::Archive(|entry| (!["LICENSE", "README.md"].contains(&entry)).then(|| format!("cni/{entry}"))),
        ),
        on_github(
            "slirp4netns",
            "rootless-containers/slirp4netns",
            SLIRP4NETNS,
            &format!("slirp4netns-{machine}"),
            "SHA256SUMS",
            Packaging::Program,
        ),
    ]
}

pub(super) fn of_program(program: Program, os: &str, arch: Arch, settings: &Settings) -> Result<Release> {
    let (version, arch) = (program.version(), arch.name);
    let (folder, file, checksum_file) = match program {
        Program::Helm => {
            let file = format!("helm-v{version}-{os}-{arch}.tar.gz");
            ("get.helm.sh".to_owned(), file.clone(), format!("{file}.sha256sum"))
        }
        Program::Kustomize => (
            format!("github.com/kubernetes-sigs/kustomize/releases/download/kustomize/v{version}"),
            format!("kustomize_v{version}_{os}_{arch}.tar.gz"),
            "checksums.txt".to_owned(),
        ),
        Program::Careen => {
            let url =
                settings.release.as_ref().context("this careen is from no release, and CAREEN_RELEASE is not set")?;
            let folder = url.strip_prefix("https://").context("CAREEN_RELEASE does not start with https://")?;
            (folder.trim_end_matches('/').to_owned(), format!("careen-{os}-{arch}"), "SHA256SUMS".to_owned())
        }
    };
    let archive = Packaging::Archive(|entry| {
        entry.rsplit('/').next().filter(|name| matches!(*name, "helm" | "kustomize")).map(|name| format!("bin/{name}"))
    });
    let packaging = if program == Program::Careen { Packaging::Program } else { archive };
    Ok(Release { name: program.name(), version: version.to_owned(), folder, file, checksum_file, packaging })
}

impl Release {
    /// Upstream's host and path, whichever mirror serves it.
    pub(super) fn location(&self) -> String {
        format!("{}/{}", self.folder, self.file)
    }

    fn unpack(&self, download: &Path, set: &Path) -> Result<()> {
        let file = fs_err::File::open(download)?;
        let Packaging::Archive(place) = self.packaging else {
            return unpack::write_file(set, &Path::new("bin").join(self.name), file.into_file(), true);
        };
        let mut archive = tar::Archive::new(gzip::decoded(file)?);
        for entry in archive.entries()? {
            let entry = entry?;
            let name = unpack::relative_name(&entry.path()?)?;
            if let Some(path) = name.to_str().and_then(place).filter(|_| entry.header().entry_type().is_file()) {
                unpack::write_file(set, Path::new(&path), entry, true)?;
            }
        }
        Ok(())
    }
}

/// Upstream's release hosts, or the mirror that stands in for them.
pub(super) struct ReleaseHosts {
    client: Client,
    /// What goes before a host's name.
    prefix: String,
}

impl ReleaseHosts {
    pub(super) fn new(client: Client, mirror: Option<Url>) -> Self {
        let prefix = mirror.map_or("https://".to_owned(), |url| format!("{}/", url.as_str().trim_end_matches('/')));
        Self { client, prefix }
    }

    pub(super) async fn published_checksum(&self, release: &Release) -> Outcome<String> {
        let url = format!("{}{}/{}", self.prefix, release.folder, release.checksum_file);
        let document = http::get(self.client.get(url), http::LARGEST_DOCUMENT).await?;
        let url = document.url.clone();
        if document.status == StatusCode::NOT_FOUND {
            return Err(super::does_not_exist(&format!("{} {}", release.name, release.version), &url));
        }
        let text = careen_api::input::decode(&url, document.successful()?.body).ok();
        let checksum = text.and_then(|text| find_checksum(&text, &release.file));
        let missing = || Failure::new(format!("{url} has no checksum for {}", release.file));
        Ok(checksum.ok_or_else(|| missing().hint("check that no mirror or proxy answers with a page of its own"))?)
    }

    pub(super) async fn fetch(
        &self,
        release: &Release,
        sha256: &str,
        downloads: &Downloads,
        staging: &Staging,
        reporter: &Reporter,
    ) -> Outcome<()> {
        let step = reporter.start(release.name, format!("Downloading {} {}", release.name, release.version));
        let (owned, download, set) = (release.clone(), downloads.path(sha256), staging.set());
        let request = self.client.get(format!("{}{}", self.prefix, release.location()));
        if let Transfer::Challenged(refusal) = downloads.fetch(request, sha256, &mut Progress::new(&step, None)).await?
        {
            return refusal.successful().map(drop);
        }
        let unpacked = blocking(move || owned.unpack(&download, &set)).await;
        unpacked.with_context(|| format!("could not unpack {}", release.file))?;
        step.finish();
        Ok(())
    }
}

/// Reads a lone digest, or the output of `sha256sum`, which may be wrapped in a PGP signature.
fn find_checksum(text: &str, file: &str) -> Option<String> {
    let listed = |line| match str::split_whitespace(line).collect::<Vec<_>>()[..] {
        [checksum, name] if name.rsplit(['/', '*']).next() == Some(file) => Some(checksum),
        _ => None,
    };
    let checksum = text.lines().find_map(listed).unwrap_or(text.trim()).to_ascii_lowercase();
    digest::is_valid(&checksum).then_some(checksum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_checksum_file_is_read_and_nothing_else() {
        let [right, wrong] = [b"right", b"wrong"].map(|content| digest::of_bytes(content));
        let signed = format!(
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{wrong}  runc.amd64.asc\n{right}  runc.amd64\n"
        );
        for text in [right.clone(), format!("{}\r\n", right.to_uppercase()), format!("{right} *runc.amd64"), signed] {
            assert_eq!(find_checksum(&text, "runc.amd64").as_ref(), Some(&right), "{text}");
        }
        for text in [format!("{wrong}  runc.arm64"), "<html>".to_owned(), right[1..].to_owned(), String::new()] {
            assert_eq!(find_checksum(&text, "runc.amd64"), None, "{text}");
        }
    }
}
