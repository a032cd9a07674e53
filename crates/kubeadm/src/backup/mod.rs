//! `backup save` and `backup restore`: one control plane's keys and files, with a snapshot of etcd.

mod archive;
mod etcd_data;
mod files;
mod restore;

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use careen_api::kubeadm::Timeouts;
use careen_core::{Context, Failure, OutputFile, Reporter, Result};
use jiff::Timestamp;

use self::archive::{Backup, Description};
pub use self::etcd_data::EtcdRestore;
use self::files::Selection;
pub use self::restore::restore;
use crate::etcd::LocalMember;
use crate::installed::{Installed, own_layout};
use crate::layout::{Component, KUBELET_CONFIG, KUBELET_FLAGS, KUBELET_INSTANCE_CONFIG, KUBERNETES, MANIFESTS};
use crate::plan::Disk;
use crate::pod_file::PodFile;
use crate::preflight;
use crate::record::Recorder;

/// What `careen agent` needs to start a verifier again.
const OF_AGENT: [&str; 3] = ["/etc/careen", "/var/lib/careen/agent.json", "/var/lib/careen/enrolment.key"];

/// Replaces `path` only with an archive that has been read back.
pub async fn save(path: &Path, passphrase: Option<&str>, reporter: &Reporter) -> Result<()> {
    preflight::require_root(&[], reporter)?;
    let installed = Installed::observe(Timeouts::default())?;
    let address = installed.require_control_plane()?.ip();
    let external =
        || Failure::new("this cluster's etcd is external").hint("back it up where it runs, and /etc/kubernetes here");
    let member = LocalMember::find()?.ok_or_else(external)?;
    let output = OutputFile::create(path)?;
    let is_printed = output.is_standard_output();
    if is_printed && std::io::stdout().is_terminal() {
        return Err(Failure::bad_input("standard output is a terminal").hint("redirect it, or name a file"));
    }
    let mut snapshot = tempfile::tempfile_in(output.scratch_folder())?;
    let etcd = member.connect(&member.client_urls[..1])?;
    // A member that is cut off from the others would hand out old data.
    etcd.members().await.context("etcd does not answer")?;
    etcd.snapshot(&mut snapshot).await.context("could not take a snapshot of etcd")?;

    let patches = Recorder::open(true)?.current().patches;
    let description =
        Description { created: Timestamp::now(), node_name: installed.node.name.clone(), address, patches };
    let mut selection = own_files(&installed)?;
    output.replaces().into_iter().for_each(|earlier| selection.leave_out(earlier));
    archive::write(Backup { description, files: selection.read()?, snapshot }, output, passphrase)?;
    // These lines go to standard output too.
    if !is_printed {
        reporter.detail(format!("[backup] Saved and checked {}", path.display()));
    }
    Ok(())
}

/// What a backup says of itself.
pub struct Summary {
    pub created: Timestamp,
    pub node_name: String,
    /// By absolute path.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// etcd's.
    pub snapshot: std::fs::File,
}

/// Reads and checks all of it, and changes nothing.
pub fn inspect(path: &Path, passphrase: Option<&str>) -> Result<Summary> {
    let Backup { description, files, snapshot } = archive::read(path, passphrase, &std::env::temp_dir())?;
    let files = files.into_iter().map(|(path, file)| (path, file.content)).collect();
    Ok(Summary { created: description.created, node_name: description.node_name, files, snapshot })
}

fn own_files(installed: &Installed) -> Result<Selection> {
    let mut selection = Selection::default();
    selection.add([KUBERNETES, KUBELET_CONFIG, KUBELET_FLAGS, KUBELET_INSTANCE_CONFIG].into_iter().chain(OF_AGENT));
    selection.add([installed.node.kubelet_serving_certificate(), installed.node.kubelet_certificate()]);
    selection.add(own_layout()?.map(|cluster| cluster.certificates_dir));
    for component in Component::ALL {
        selection.add_component(&PodFile::of(component, &Disk::at("/"))?.unwrap_or_default());
    }
    for entry in fs_err::read_dir(MANIFESTS)? {
        // The kubelet runs no pod from what cannot be read either.
        if let Some(pod) = fs_err::read_to_string(entry?.path()).ok().and_then(|text| PodFile::parse(text).ok()) {
            selection.add_static_pod(&pod);
        }
    }
    Ok(selection)
}
