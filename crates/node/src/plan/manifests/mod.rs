//! The static pods of the control plane.

mod control_plane;
mod etcd;
mod pod;

use careen_api::patches::Target;
use careen_api::yaml;
use careen_runtime::Result;

pub(crate) use self::etcd::{CLIENT_URLS_ANNOTATION, Peer, peer_url};
use self::pod::StaticPod;
use super::{Action, Disk, PRIVATE, Plan};
use crate::layout::{Component, MANIFESTS};
use crate::settings::ControlPlane;

/// The manifest of one component. For etcd, it is that of a cluster's first member.
pub(crate) fn for_component(plane: ControlPlane<'_>, component: Component, disk: &Disk) -> Result<Plan> {
    let pod = match component {
        Component::Etcd => return etcd(plane, &[], &format!("for local etcd in {MANIFESTS:?}")),
        Component::ApiServer => control_plane::api_server(plane),
        Component::ControllerManager => control_plane::controller_manager(plane, disk),
        Component::Scheduler => control_plane::scheduler(plane),
    };
    write(Plan::saying(format!("[control-plane] Creating static Pod manifest for {:?}", component.name())), plane, pod)
}

/// The manifest of an etcd member that joins `members`, which include it.
pub(crate) fn for_joining_etcd(plane: ControlPlane<'_>, members: &[Peer]) -> Result<Plan> {
    etcd(plane, members, r#"for "etcd""#)
}

fn etcd(plane: ControlPlane<'_>, members: &[Peer], what: &str) -> Result<Plan> {
    let Some(local) = &plane.cluster.etcd.local else { return Ok(Plan::default()) };
    let mut plan = Plan::saying(format!("[etcd] Creating static Pod manifest {what}"));
    plan.0.push(Action::PrivateFolder(local.data_dir.clone()));
    write(plan, plane, etcd::pod(plane, local, members))
}

fn write(mut plan: Plan, plane: ControlPlane<'_>, pod: StaticPod) -> Result<Plan> {
    let target = match pod.component {
        Component::Etcd => Target::Etcd,
        Component::ApiServer => Target::KubeApiServer,
        Component::ControllerManager => Target::KubeControllerManager,
        Component::Scheduler => Target::KubeScheduler,
    };
    let mut document = pod.document(plane);
    plan.patch(&plane.node.patches, target, &mut document)?;
    plan.0.push(Action::PrivateFolder(MANIFESTS.into()));
    plan.write(pod.component.manifest(), yaml::to_string(&document)?, PRIVATE);
    Ok(plan)
}
