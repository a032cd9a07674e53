//! Putting careen and Kubernetes on a host, from this machine's cache. The host fetches nothing.

use std::cell::OnceCell;
use std::io::PipeWriter;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use careen_api::KubernetesVersion;
use careen_api::cluster::Role;
use careen_components::{Cache, ComponentSet, Settings, blocking};
use careen_core::files::if_found;
use careen_core::{Context, Reporter, Result};

use crate::host::Request;
use crate::layout::INCOMING;
use crate::session::Session;

/// The folder is new each time, since a transfer that was cut off may still be writing to its own.
const UNPACK: &str = r#"rm -rf "${1%/*}"; umask 022; mkdir -p "$1"; tar -xf - --no-same-owner -C "$1""#;
const REPLACE_CAREEN: &str = r#"umask 022; "$1/careen" --version >/dev/null; sync "$1/careen"; mkdir -p /opt/careen/bin
    rm -f /opt/careen/bin/build; mv "$1/careen" /opt/careen/bin/; rm -r "${1%/*}"
    systemctl try-restart careen-host careen-verifier 2>/dev/null || true; echo "$2" >/opt/careen/bin/build"#;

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
        let mut files = Vec::new();
        for folder in ["bin", "cni", "lib"] {
            for entry in if_found(fs_err::read_dir(set.root.join(folder)))?.into_iter().flatten() {
                let entry = entry?;
                files.push((entry.path(), Path::new(folder).join(entry.file_name())));
            }
        }
        // Only local clusters use the first, and a worker has no kubeconfig for the second.
        files.retain(|(_, name)| !(name.ends_with("slirp4netns") || name.ends_with("kubectl") && role == Role::Worker));
        for image in set.images.iter().filter(|image| role == Role::ControlPlane || !image.is_for_control_planes()) {
            files
                .push((image.archive.clone(), Path::new("images").join(image.archive.file_name().unwrap_or_default())));
        }
        let (name, address) = (format!("install-{}", host.label()), host.address());
        let step = reporter.start(&name, format!("Installing {version} on {address}"));
        let (from, pause_image) = (send(host, files).await?.into(), set.pause_image().into());
        host.ask(&Request::Install { from, release: release.clone(), pause_image, activates }, &step).await?;
        step.finish();
        host.installed.borrow_mut().releases.insert(release.clone());
        Ok(release)
    }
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
