//! The static pods of the control plane.

mod control_plane;
mod etcd;
mod pod;

use careen_api::yaml;
use careen_core::Result;
use serde_json::Value;

pub(crate) use self::etcd::{CLIENT_URLS_ANNOTATION, Peer, peer_url};
use self::pod::StaticPod;
use super::non_root::NonRoot;
use super::{Action, Disk, PRIVATE, Plan};
use crate::layout::{Component, MANIFESTS};
use crate::settings::ControlPlane;

/// The manifest of one component. For etcd, it is that of a cluster's first member.
pub(crate) fn for_component(plane: ControlPlane<'_>, component: Component, disk: &Disk) -> Result<Plan> {
    let line = match component {
        Component::Etcd => format!("[etcd] Creating static Pod manifest for local etcd in {MANIFESTS:?}"),
        _ => format!("[control-plane] Creating static Pod manifest for {:?}", component.name()),
    };
    write(&line, plane, pod(plane, component, &[], disk), disk)
}

/// The manifest of an etcd member that joins `members`, which include it.
pub(crate) fn for_joining_etcd(plane: ControlPlane<'_>, members: &[Peer], disk: &Disk) -> Result<Plan> {
    write(r#"[etcd] Creating static Pod manifest for "etcd""#, plane, pod(plane, Component::Etcd, members, disk), disk)
}

/// A manifest from another host, where the components' users had other ids.
pub(crate) fn adopt(plane: ControlPlane<'_>, component: Component, text: &str, disk: &Disk) -> Result<Plan> {
    let (mut plan, mut document) = (Plan::default(), yaml::from_str::<Value>(text)?);
    let has_user = document["spec"]["securityContext"]["runAsUser"].as_u64().is_some_and(|user| user != 0);
    let text = match NonRoot::planned(plane, disk)?.filter(|_| has_user) {
        Some(non_root) => {
            non_root.secure(component, &mut document);
            non_root.prepare(&mut plan, component, &document)?;
            yaml::to_string(&document)?
        }
        None => text.to_owned(),
    };
    plan.write(component.manifest(), text, PRIVATE);
    Ok(plan)
}

/// Each path that a component needs and that its user could not use, as a sentence.
pub(crate) fn out_of_reach(plane: ControlPlane<'_>, disk: &Disk) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    if let Some(non_root) = NonRoot::planned(plane, disk)? {
        for pod in Component::ALL.into_iter().filter_map(|component| pod(plane, component, &[], disk)) {
            let document = document(&mut Plan::default(), plane, &pod, Some(&non_root))?;
            problems.extend(non_root.problems(pod.component, &document));
        }
    }
    Ok(problems)
}

/// `None` for an external etcd.
fn pod(plane: ControlPlane<'_>, component: Component, members: &[Peer], disk: &Disk) -> Option<StaticPod> {
    Some(match component {
        Component::Etcd => etcd::pod(plane, plane.cluster.etcd.local.as_ref()?, members),
        Component::ApiServer => control_plane::api_server(plane),
        Component::ControllerManager => control_plane::controller_manager(plane, disk),
        Component::Scheduler => control_plane::scheduler(plane),
    })
}

fn write(line: &str, plane: ControlPlane<'_>, pod: Option<StaticPod>, disk: &Disk) -> Result<Plan> {
    let Some(pod) = pod else { return Ok(Plan::default()) };
    let (mut plan, non_root) = (Plan::saying(line), NonRoot::planned(plane, disk)?);
    if let (Component::Etcd, Some(local)) = (pod.component, &plane.cluster.etcd.local) {
        plan.0.push(Action::PrivateFolder(local.data_dir.clone()));
    }
    let document = document(&mut plan, plane, &pod, non_root.as_ref())?;
    if let Some(non_root) = non_root {
        non_root.prepare(&mut plan, pod.component, &document)?;
    }
    plan.0.push(Action::PrivateFolder(MANIFESTS.into()));
    plan.write(pod.component.manifest(), yaml::to_string(&document)?, PRIVATE);
    Ok(plan)
}

fn document(plan: &mut Plan, plane: ControlPlane<'_>, pod: &StaticPod, non_root: Option<&NonRoot>) -> Result<Value> {
    let mut document = pod.document(plane)?;
    if let Some(non_root) = non_root {
        non_root.secure(pod.component, &mut document);
    }
    plan.patch(&plane.node.patches, pod.component.patch_target(), &mut document)?;
    Ok(document)
}
