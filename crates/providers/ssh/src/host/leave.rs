//! Takes all that careen put on a host away. What says whose the host is goes last, so that a rerun still knows it.

use std::path::Path;

use careen_api::kubeadm::ResetConfiguration;
use careen_core::files::{create_private_folder, if_found};
use careen_core::{Reporter, Result};
use careen_kubeadm::node::{etcd_data_folder, run as run_program};
use careen_kubeadm::{reset, systemd};
use jiff::Timestamp;

use super::{network, programs, service};
use crate::layout::{APPLIED, ENVIRONMENT, MEMBER, STATE};
use crate::state::{Member, parse};

/// With `saves_etcd`, a control plane first copies its data and its keys aside.
pub(super) async fn run(saves_etcd: bool, reporter: &Reporter) -> Result<()> {
    careen_backups::timer::uninstall().await?;
    if let Some(data) = etcd_data_folder()?.map(|data| data.join("member")).filter(|data| saves_etcd && data.exists()) {
        let copy = format!("/var/lib/careen-before-restore-{}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        create_private_folder(Path::new(&copy))?;
        // A host that is half reset, or whose runtime is down, has nothing running to stop.
        drop(careen_kubeadm::stop_control_plane().await);
        run_program("cp", &["-a", "/etc/kubernetes", &data.to_string_lossy(), &copy], None).await?;
        reporter.note(format!("etcd's data and the keys from before are in {copy}"));
    }
    // The caller has seen to etcd's members. The first round keeps the data, and the second finds no member to ask.
    for skip_phases in [vec!["remove-etcd-member".into()], Vec::new()] {
        let reset = ResetConfiguration { force: true, skip_phases, ..ResetConfiguration::default() };
        let options =
            reset::Options { reset, only_phase: None, kubeconfig: None, confirm: |_| true, program: "careen".into() };
        reset::run(options, reporter).await?;
    }
    systemd::uninstall(&[service::UNIT]).await?;
    let member = if_found(fs_err::read_to_string(MEMBER))?.map(|text| parse::<Member>(&text)).transpose()?;
    if let Some(network) = member.and_then(|member| member.network) {
        network::remove(&network).await?;
    }
    programs::remove().await?;
    for entry in if_found(fs_err::read_dir("/etc/careen"))?.into_iter().flatten() {
        match entry?.path() {
            path if [ENVIRONMENT, STATE].map(Path::new).contains(&&*path) => {}
            path if path.is_dir() => fs_err::remove_dir_all(path)?,
            path => fs_err::remove_file(path)?,
        }
    }
    for file in [APPLIED, MEMBER, STATE] {
        if_found(fs_err::remove_file(file))?;
    }
    if_found(fs_err::remove_dir_all("/opt/careen/bin"))?;
    // One that is not empty is in someone else's use.
    ["/etc/careen", "/var/lib/careen", "/opt/careen"].iter().for_each(|folder| drop(std::fs::remove_dir(folder)));
    Ok(())
}
