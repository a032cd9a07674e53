//! Kubernetes' programs on a host. Each release has a folder, and one link says which of them runs.
//!
//! The kubelet is always careen's. So is containerd, unless the host had a runtime: that one is left to its owner.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use careen_agent::prepare::{self, CONTAINERD_UNIT, KERNEL_SETTINGS, KUBELET_DROP_IN, KUBELET_UNIT};
use careen_api::KubernetesVersion;
use careen_components::sha256_of_file;
use careen_core::files::{if_found, write_atomically};
use careen_core::{Reporter, Result};
use careen_kubeadm::node::{is_in_path, run};
use careen_kubeadm::{containerd, systemd};
use serde::{Deserialize, Serialize};

use crate::layout::{CURRENT, INCOMING, OTHER_MINOR, PATH, PROGRAM, RELEASES};
use crate::state::{parse, to_text};

const MADE: &str = "/opt/careen/made.json";
const RUNTIME_UNIT: &str = "containerd.service";
const KUBELET_OVERRIDE: &str = "kubelet.service.d/90-careen-release.conf";
const LINKS: &str = "/usr/local/bin";
const LIBRARIES: &str = "/etc/ld.so.conf.d/careen.conf";

#[derive(Serialize, Deserialize)]
pub(crate) struct Programs {
    /// The folder that they were sent to.
    pub from: PathBuf,
    /// These were not sent, and are taken from the release that runs.
    pub unchanged: Vec<PathBuf>,
    pub release: String,
    pub pause_image: String,
    pub activates: bool,
}

/// The files outside `/opt/careen` that were not there before. Each is listed before it is made.
#[derive(Default, Serialize, Deserialize)]
struct Made {
    files: Vec<PathBuf>,
}

impl Made {
    fn read() -> Result<Self> {
        if_found(fs_err::read_to_string(MADE))?.map_or_else(|| Ok(Self::default()), |text| parse(&text))
    }

    /// Gives those of `paths` that do not exist yet.
    fn claim(&mut self, paths: impl IntoIterator<Item = PathBuf>) -> Result<Vec<PathBuf>> {
        let new = Vec::from_iter(paths.into_iter().filter(|path| path.symlink_metadata().is_err()));
        let unlisted = Vec::from_iter(new.iter().filter(|path| !self.files.contains(path)).cloned());
        if !unlisted.is_empty() {
            self.files.extend(unlisted);
            write_atomically(Path::new(MADE), to_text(self)?, 0o644)?;
        }
        Ok(new)
    }

    fn create(&mut self, path: impl Into<PathBuf>, content: &str) -> Result<()> {
        self.claim([path.into()])?.iter().try_for_each(|path| write_atomically(path, content, 0o644))
    }

    /// For people who log in. It does without where `/usr/local` cannot be written.
    fn link(&mut self, program: &Path) -> Result<()> {
        let name = program.file_name().unwrap_or_default();
        if program.exists() && !Path::new("/usr/bin").join(name).exists() {
            self.claim([Path::new(LINKS).join(name)])?.iter().for_each(|link| drop(symlink(program, link)));
        }
        Ok(())
    }

    fn has_runtime(&self) -> bool {
        self.files.contains(&systemd::path_of(RUNTIME_UNIT))
    }
}

pub(super) fn link_careen() -> Result<()> {
    let mut made = Made::read()?;
    made.claim(KERNEL_SETTINGS.map(PathBuf::from))?;
    made.link(Path::new(PROGRAM))
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = if_found(fs_err::read_dir(folder))?.into_iter().flatten();
    Ok(listing.map(|entry| entry.map(|entry| entry.path())).collect::<Result<_, _>>()?)
}

async fn has_unit(name: &str) -> bool {
    systemd::ctl(&["cat", name]).await.is_ok()
}

pub(super) fn unchanged(digests: BTreeMap<PathBuf, String>) -> Vec<PathBuf> {
    let has = |name: &Path, wanted: &str| sha256_of_file(&Path::new(CURRENT).join(name)).is_ok_and(|own| own == wanted);
    digests.into_iter().filter(|(name, wanted)| has(name, wanted)).map(|(name, _)| name).collect()
}

/// Tells whether containerd runs, and takes images from `ctr`.
pub(super) async fn install(programs: &Programs, step: &Reporter) -> Result<bool> {
    let &Programs { ref from, ref unchanged, ref release, ref pause_image, activates } = programs;
    for name in unchanged {
        from.join(name).parent().map_or(Ok(()), fs_err::create_dir_all)?;
        fs_err::hard_link(Path::new(CURRENT).join(name), from.join(name))?;
    }
    let (folder, mut made) = (Path::new(RELEASES).join(release), Made::read()?);
    let others = futures::future::join_all(["containerd", "crio", "cri-docker"].map(has_unit)).await;
    if activates && !others.contains(&true) {
        made.claim([systemd::path_of(RUNTIME_UNIT)])?;
    }
    if !made.has_runtime() {
        let is_of_runtime =
            |path: &PathBuf| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"kube"));
        entries(&from.join("bin"))?.into_iter().filter(is_of_runtime).try_for_each(fs_err::remove_file)?;
    }
    if_found(fs_err::remove_dir_all(&folder))?;
    fs_err::create_dir_all(RELEASES)?;
    fs_err::rename(from, &folder)?;
    fs_err::remove_dir_all(INCOMING)?;
    if activates {
        prepare::kernel(step).await?;
        point_at(&folder)?;
        if made.has_runtime() {
            made.create(LIBRARIES, &format!("{CURRENT}/lib\n"))?;
            made.create(containerd::CONFIG, &prepare::containerd_config(Some(pause_image)).await?)?;
            let start = format!("Environment=PATH={PATH}\nExecStart={CURRENT}/bin/");
            made.create(systemd::path_of(RUNTIME_UNIT), &CONTAINERD_UNIT.replace("ExecStart=", &start))?;
            made.link(&Path::new(CURRENT).join("bin/ctr"))?;
        }
        take_over(&mut made).await?;
    }
    let takes_images = is_in_path("ctr") && (made.has_runtime() || others[0]);
    if takes_images {
        systemd::ctl(&["start", "containerd"]).await?;
    }
    Ok(takes_images)
}

fn point_at(folder: &Path) -> Result<()> {
    let draft = Path::new(CURRENT).with_extension("new");
    if_found(fs_err::remove_file(&draft))?;
    fs_err::os::unix::fs::symlink(folder, &draft)?;
    Ok(fs_err::rename(draft, CURRENT)?)
}

/// Has the units run the current release. Containers outlast containerd's restart.
async fn take_over(made: &mut Made) -> Result<()> {
    let plugins = entries(&Path::new(CURRENT).join("cni"))?;
    let place = |plugin: &PathBuf| Path::new("/opt/cni/bin").join(plugin.file_name().unwrap_or_default());
    fs_err::create_dir_all("/opt/cni/bin")?;
    // A pod network's installer may have brought its own, and may overwrite these.
    let missing = made.claim(plugins.iter().map(place))?;
    for plugin in plugins.iter().filter(|plugin| missing.contains(&place(plugin))) {
        fs_err::copy(plugin, place(plugin))?;
    }
    made.link(&Path::new(CURRENT).join("bin/kubectl"))?;
    let unit = systemd::ctl(&["cat", "kubelet"]).await.ok();
    if unit.is_none() {
        made.create(systemd::path_of("kubelet.service"), KUBELET_UNIT)?;
    }
    made.create(systemd::path_of(KUBELET_OVERRIDE), &kubelet_override(&unit.unwrap_or_default()))?;
    systemd::ctl(&["daemon-reload"]).await?;
    systemd::enable("kubelet").await?;
    if made.has_runtime() {
        if is_in_path("ldconfig") {
            run("ldconfig", &[], None).await?;
        }
        systemd::enable("containerd").await?;
        if !runs_current_containerd().await {
            systemd::ctl(&["restart", "containerd"]).await?;
        }
    }
    Ok(())
}

/// Several releases have the same one. The process is asked, since an earlier run may have ended before its restart.
async fn runs_current_containerd() -> bool {
    let pid = systemd::ctl(&["show", "--property=MainPID", "--value", "containerd"]).await.unwrap_or_default();
    let programs = [format!("/proc/{}/exe", pid.trim()), format!("{CURRENT}/bin/containerd")];
    matches!(programs.map(std::fs::read), [Ok(running), Ok(current)] if running == current)
}

/// Changes only the program of a unit that reads kubeadm's files, so that the flags of its owner stay.
fn kubelet_override(unit: &str) -> String {
    let joined = unit.replace("\\\n", " ");
    let last = joined.lines().filter_map(|line| line.trim().strip_prefix("ExecStart=")).next_back();
    match last.and_then(|command| command.trim().split_once(' ')).filter(|it| it.1.contains("KUBELET_KUBEADM_ARGS")) {
        Some((_, arguments)) => format!("[Service]\nExecStart=\nExecStart={CURRENT}/bin/kubelet {arguments}\n"),
        None => KUBELET_DROP_IN.replace("ExecStart=kubelet", &format!("ExecStart={CURRENT}/bin/kubelet")),
    }
}

pub(super) async fn activate(release: &str, version: &KubernetesVersion) -> Result<()> {
    let folder = Path::new(RELEASES).join(release);
    if careen_kubeadm::config::kubelet_version().is_none_or(|it| it.minor_release() != version.minor_release()) {
        fs_err::write(folder.join(OTHER_MINOR), "")?;
    }
    point_at(&folder)?;
    take_over(&mut Made::read()?).await?;
    careen_core::files::sync_folder(Path::new("/opt/careen"))?;
    Ok(entries(Path::new(RELEASES))?
        .into_iter()
        .filter(|other| *other != folder)
        .try_for_each(fs_err::remove_dir_all)?)
}

/// All but careen itself. containerd's images stay, since not all of them need be the cluster's.
pub(super) async fn remove() -> Result<()> {
    let made = Made::read()?;
    let own = ["kubelet.service", RUNTIME_UNIT].into_iter().filter(|unit| made.files.contains(&systemd::path_of(unit)));
    systemd::uninstall(&Vec::from_iter(own)).await?;
    // Someone may have put their own program in place of a link.
    let is_own = |file: &&PathBuf| match file.starts_with(LINKS) {
        true => file.read_link().is_ok_and(|target| target.starts_with("/opt/careen")),
        false => file.symlink_metadata().is_ok(),
    };
    for file in made.files.iter().filter(is_own) {
        fs_err::remove_file(file)?;
    }
    drop(std::fs::remove_dir(systemd::path_of("kubelet.service.d")));
    systemd::ctl(&["daemon-reload"]).await?;
    if made.has_runtime() && is_in_path("ldconfig") {
        run("ldconfig", &[], None).await?;
    }
    for folder in [RELEASES, INCOMING] {
        if_found(fs_err::remove_dir_all(folder))?;
    }
    [CURRENT, MADE].iter().try_for_each(|file| Ok(if_found(fs_err::remove_file(file)).map(drop)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packaged_kubelet_keeps_its_flags() {
        let packaged = "[Service]\nExecStart=/usr/bin/kubelet\n\n# /etc/systemd/system/kubelet.service.d/10-kubeadm.conf\n\
                        ExecStart=\nExecStart=/usr/bin/kubelet --v=2 \\\n$KUBELET_KUBEADM_ARGS\n";
        let expected =
            "[Service]\nExecStart=\nExecStart=/opt/careen/current/bin/kubelet --v=2  $KUBELET_KUBEADM_ARGS\n";
        assert_eq!(kubelet_override(packaged), expected);
        for unit in ["", "[Service]\nExecStart=/usr/bin/kubelet\n"] {
            assert!(
                kubelet_override(unit).contains("ExecStart=/opt/careen/current/bin/kubelet --bootstrap-kubeconfig")
            );
        }
    }
}
