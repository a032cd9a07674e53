//! Putting careen and Kubernetes on a host, from this machine's cache. The host fetches nothing.

use std::cell::OnceCell;
use std::io::PipeWriter;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use careen_api::KubernetesVersion;
use careen_api::cluster::Role;
use careen_components::{Cache, ComponentSet, Image, Settings, blocking};
use careen_core::files::if_found;
use careen_core::{Context, Reporter, Result};
use futures::{StreamExt, TryStreamExt, stream};

use crate::host::{Programs, Request};
use crate::layout::{INCOMING, RELEASES};
use crate::session::Session;

/// The folder is new each time, since a transfer that was cut off may still be writing to its own.
const UNPACK: &str = r#"rm -rf "${1%/*}"; umask 022; mkdir -p "$1"; tar -xf - --no-same-owner -C "$1""#;
const REPLACE_CAREEN: &str = r#"umask 022; "$1/careen" --version >/dev/null; sync "$1/careen"; mkdir -p /opt/careen/bin
    rm -f /opt/careen/bin/build; mv "$1/careen" /opt/careen/bin/; rm -r "${1%/*}"
    systemctl try-restart careen-host careen-verifier 2>/dev/null || true; echo "$2" >/opt/careen/bin/build"#;

const MARK_LOADED: &str = r#": >"$1/loaded""#;
const SYNC_AND_MARK: &str = r#"sync -f "$1" /var/lib; : >"$1/loaded""#;
pub(crate) const IMPORT_IMAGES: &str = "ctr --namespace=k8s.io images import -";
/// One is unpacked while the next is on its way. sshd allows a connection ten commands at once.
const IMAGES_AT_ONCE: usize = 3;

pub(crate) struct Supplies {
    cache: Cache,
    /// For amd64 and for arm64. Telling it reads all of careen.
    builds: [OnceCell<String>; 2],
}

/// The name of its folder on a host.
pub(crate) fn release_name(set: &ComponentSet) -> String {
    format!("{}-{}", set.kubernetes, set.id)
}

impl Supplies {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { cache: Cache::new(settings.clone()), builds: Default::default() }
    }

    pub(crate) async fn components(
        &self,
        host: &Session,
        version: &KubernetesVersion,
        reporter: &Reporter,
    ) -> Result<ComponentSet> {
        self.cache.for_linux(&host.survey.processor)?.ensure(version, reporter).await
    }

    /// What this careen asks of a host, only the same build is sure to understand.
    pub(crate) async fn send_careen(&self, host: &Session, reporter: &Reporter) -> Result<()> {
        let cache = self.cache.for_linux(&host.survey.processor)?;
        let known = &self.builds[usize::from(host.survey.processor == "aarch64")];
        let build = known.get().cloned().map_or_else(|| cache.linux_careen_build(), Ok)?;
        if host.installed.borrow().build == *known.get_or_init(|| build.clone()) {
            return Ok(());
        }
        let folder = send(host, vec![(cache.linux_careen(reporter).await?, "careen".into())]).await?;
        let hint = "a careen that was built from source needs as new a glibc there; a released one needs none";
        host.run(REPLACE_CAREEN, &[&folder, &build])
            .await
            .context("could not install careen")
            .map_err(|it| it.hint(hint))?;
        host.installed.borrow_mut().build = build;
        Ok(())
    }

    /// Loads the version's images. With `activates` its programs take over at once, as on a host that has no others.
    pub(crate) async fn send_release(
        &self,
        host: &Session,
        (version, role): (&KubernetesVersion, Role),
        activates: bool,
        reporter: &Reporter,
    ) -> Result<String> {
        let set = self.components(host, version, reporter).await?;
        let release = release_name(&set);
        if host.installed.borrow().releases.contains(&release) {
            return Ok(release);
        }
        let (name, address) = (format!("install-{}", host.label()), host.address());
        let step = reporter.start(&name, format!("Installing {version} on {address}"));
        let (mut files, mut unchanged) = (programs_of(&set, role)?, Vec::<PathBuf>::new());
        if !activates {
            let mut digests = set.digests()?;
            digests.retain(|path, _| files.iter().any(|(_, name)| name == path));
            unchanged = host.query(&Request::Compare(digests), &step).await?;
            files.retain(|(_, name)| !unchanged.contains(name));
        }
        let (from, pause_image) = (send(host, files).await?.into(), set.pause_image().into());
        let programs = Programs { from, unchanged, release: release.clone(), pause_image, activates };
        if host.query(&Request::Install(programs), &step).await? {
            let images = set.images.iter().filter(|image| role == Role::ControlPlane || !image.is_for_control_planes());
            stream::iter(images).map(Ok).try_for_each_concurrent(IMAGES_AT_ONCE, |it| import(host, it)).await?;
        } else {
            step.warn("this host's runtime is not containerd, so it pulls Kubernetes' images itself");
        }
        // A new host is synced later, and wiped if it loses power before that.
        host.run(if activates { MARK_LOADED } else { SYNC_AND_MARK }, &[&format!("{RELEASES}/{release}")]).await?;
        step.finish();
        host.installed.borrow_mut().releases.insert(release.clone());
        Ok(release)
    }
}

/// Each file here, and its name on a host.
fn programs_of(set: &ComponentSet, role: Role) -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut files = Vec::new();
    for folder in ["bin", "cni", "lib"] {
        for entry in if_found(fs_err::read_dir(set.root.join(folder)))?.into_iter().flatten() {
            let entry = entry?;
            files.push((entry.path(), Path::new(folder).join(entry.file_name())));
        }
    }
    // Only local clusters use the first, and a worker has no kubeconfig for the second.
    files.retain(|(_, name)| !(name.ends_with("slirp4netns") || name.ends_with("kubectl") && role == Role::Worker));
    Ok(files)
}

/// Straight into containerd, so that the archive is never on the host's disk.
async fn import(host: &Session, image: &Image) -> Result<()> {
    let archive = fs_err::File::open(&image.archive)?.into_file();
    let imported = host.finish(host.start(IMPORT_IMAGES, &[], archive.into(), Stdio::null())?).await;
    imported.map(drop).with_context(|| format!("could not load {}", image.reference))
}

/// Gives the folder on the host that has each file, under the second of its pair.
pub(crate) async fn send(host: &Session, files: Vec<(PathBuf, PathBuf)>) -> Result<String> {
    let folder = format!("{INCOMING}/{:08x}", fastrand::u32(..));
    let pack = move |output| {
        let mut archive = tar::Builder::new(std::io::BufWriter::with_capacity(1 << 20, output));
        files.iter().try_for_each(|(path, name)| archive.append_path_with_name(path, name))?;
        Ok(std::io::Write::flush(&mut archive.into_inner()?)?)
    };
    stream_to(host, UNPACK, &[&folder], pack).await.map(|()| folder)
}

/// Runs a script there, on what `write` writes.
pub(crate) async fn stream_to(
    host: &Session,
    script: &str,
    arguments: &[&str],
    write: impl FnOnce(PipeWriter) -> Result<()> + Send + 'static,
) -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    let script = host.start(script, arguments, reader.into(), Stdio::null())?;
    let (there, here) = futures::join!(host.finish(script), blocking(move || write(writer)));
    // Each side fails when the other does.
    match (there, here) {
        (Err(there), Err(here)) => Err(there.because(format!("and on this machine: {here}"))),
        (there, here) => there.and(here),
    }
}
