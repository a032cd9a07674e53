//! Before `init`: puts a snapshot in place of etcd's data. Each member of the cluster does so with the same file.

use std::path::Path;

use careen_api::kubeadm::ClusterConfiguration;
use careen_core::files::{create_private_folder, if_found};
use careen_core::{Context, Result};
use careen_kubeadm::backup::EtcdRestore;
use careen_kubeadm::node::{argument, run};
use careen_kubeadm::upgrade::etcd_image;

async fn ctr(arguments: &[&str]) -> Result<String> {
    run("ctr", &[&["--namespace=k8s.io"], arguments].concat(), None).await
}

/// The snapshot's file name tells restores apart. The data that it replaces stays beside it, as `before-NAME`, which also
/// tells the next machine with this disk that the restore is done.
pub(super) async fn once(snapshot: &Path, cluster: &ClusterConfiguration) -> Result<()> {
    let etcd = cluster.etcd.local.as_ref().context("etcd is external")?;
    let id = snapshot.file_name().and_then(|name| name.to_str()).context("the snapshot has no name")?;
    let [member, before, scratch] = ["member", &format!("before-{id}"), "restoring"].map(|it| etcd.data_dir.join(it));
    if snapshot.exists() && !(before.exists() && member.exists()) {
        if_found(fs_err::remove_dir_all(&scratch))?;
        create_private_folder(&scratch)?;
        fs_err::copy(snapshot, scratch.join("etcd.db"))?;
        let flag = |name| argument(&etcd.extra_args, name).with_context(|| format!("etcd has no --{name}"));
        let (name, members) = (flag("name")?, flag("initial-cluster")?);
        let peer = members.split(',').find_map(|member| member.strip_prefix(name)?.strip_prefix('='));
        let peer = peer.with_context(|| format!("{name} is not in etcd's --initial-cluster"))?;
        let image = etcd_image(cluster, &etcd.image_tag);
        let restore = EtcdRestore { folder: &scratch, name, peer, members, token: id };
        run_in(&image, &scratch, EtcdRestore::tool_in(&image), &restore.arguments()).await?;
        match member.exists() {
            true => fs_err::rename(&member, &before)?,
            false => create_private_folder(&before)?,
        }
        fs_err::rename(scratch.join("data/member"), &member)?;
        fs_err::remove_dir_all(&scratch)?;
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(fs_err::File::open(&member)?.file())?;
    }
    Ok(if_found(fs_err::remove_file(snapshot)).map(drop)?)
}

/// The kubelet cannot run a pod yet.
async fn run_in(image: &str, folder: &Path, tool: &str, arguments: &[String]) -> Result<()> {
    if !ctr(&["images", "list", "--quiet"]).await?.lines().any(|line| line == image) {
        ctr(&["images", "pull", image]).await?;
    }
    let mount = format!("--mount=type=bind,src={0},dst={0},options=rbind:rw", folder.display());
    let container = format!("careen-restore-{:08x}", fastrand::u32(..));
    let start = ["run", "--rm", "--net-host", &mount, image, &container, tool];
    let outcome = ctr(&Vec::from_iter(start.into_iter().chain(arguments.iter().map(String::as_str)))).await;
    outcome.map(drop).with_context(|| format!("{tool} could not restore the snapshot"))
}
