//! A disk of etcd's own, which outlives the machine.

use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use careen_core::{Context, Reporter, Result};
use careen_kubeadm::node::run;
use careen_kubeadm::systemd;

const EXT4_MAGIC: (u64, [u8; 2]) = (1080, [0x53, 0xef]);

pub(super) async fn mount(device: &Path, folder: &Path, step: &Reporter) -> Result<()> {
    let [device_name, folder_name] = [device, folder].map(|path| path.display().to_string());
    // After a reboot, etcd must not start on the empty folder below.
    let guard = format!("[Service]\nExecStartPre=mountpoint -q {}\n", systemd::argument(&folder_name)?);
    systemd::install("kubelet.service.d/20-etcd-disk.conf", &guard).await?;
    fs_err::create_dir_all(folder)?;
    if fs_err::metadata(folder)?.dev() == fs_err::metadata(device)?.rdev() {
        return Ok(());
    }
    let mut magic = [0; 2];
    let read = fs_err::File::open(device)?.file().read_exact_at(&mut magic, EXT4_MAGIC.0);
    read.with_context(|| format!("could not read {device_name}"))?;
    if magic != EXT4_MAGIC.1 {
        step.detail(format!("[host] Formatting {device_name}"));
        run("mkfs.ext4", &["-q", "-L", "etcd", &device_name], None).await?;
    }
    run("mount", &["-t", "ext4", &device_name, &folder_name], None).await.map(drop)
}
