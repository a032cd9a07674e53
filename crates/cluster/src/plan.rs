//! From what exists and what is wanted to a list of actions. No I/O.

use std::collections::BTreeMap;

use careen_api::cluster::{FullSpec, NodeSpec, Role};
use careen_core::{Failure, Result};
use careen_kubeadm::upgrade::unsafe_changes;
use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{Applied, Machine, MachineState};

#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", content = "node", rename_all = "camelCase")]
pub enum Action {
    /// Remove what an interrupted or failed creation left.
    #[display("discard what an unfinished creation left")]
    DiscardUnfinished,
    #[display("clone the snapshot's nodes")]
    CloneSnapshot,
    #[display("change the forwarded ports")]
    SetPorts,
    #[display("switch the built-in load balancer on or off")]
    SetLoadBalancer,
    #[display("load the declared images")]
    SetImages,
    #[display("start {_0}")]
    Start(String),
    #[display("restart {_0} with its new settings")]
    Restart(String),
    #[display("remove {_0}")]
    Remove(String),
    #[display("upgrade the control plane on {_0}")]
    UpgradeControlPlane(String),
    #[display("drain {_0}, and upgrade its kubelet")]
    Roll(String),
    #[display("create {_0} and initialize the cluster on it")]
    Initialize(String),
    #[display("create {_0} and join it as a control plane")]
    JoinControlPlane(String),
    #[display("create {_0} and join it as a worker")]
    JoinWorker(String),
    #[display("change the labels and taints of {_0}")]
    Relabel(String),
}

/// Actions in the order in which they begin. It is empty when the cluster matches its spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub actions: Vec<Action>,
}

impl Plan {
    pub(crate) fn creates_cluster(&self) -> bool {
        self.actions.iter().any(|action| matches!(action, Action::Initialize(_)))
    }

    /// The nodes that go, with their disks.
    pub fn removals(&self) -> Vec<String> {
        let removed = |action: &Action| if let Action::Remove(name) = action { Some(name.clone()) } else { None };
        self.actions.iter().filter_map(removed).collect()
    }
}

/// A cluster that has been usable.
pub(crate) struct Existing<'a> {
    pub(crate) name: &'a str,
    /// The last that it fully matched.
    pub(crate) spec: &'a FullSpec,
    pub(crate) joined: &'a [NodeSpec],
    pub(crate) applied: &'a BTreeMap<String, Applied>,
}

pub(crate) fn plan_creation(wanted: &FullSpec, has_remains: bool) -> Plan {
    let discard = has_remains.then_some(Action::DiscardUnfinished);
    let nodes = wanted.nodes.iter().enumerate().map(|(index, node)| match node.role {
        Role::ControlPlane if index == 0 => Action::Initialize(node.name.clone()),
        Role::ControlPlane => Action::JoinControlPlane(node.name.clone()),
        Role::Worker => Action::JoinWorker(node.name.clone()),
    });
    Plan { actions: discard.into_iter().chain(nodes).collect() }
}

/// A clone is the saved cluster, stopped, and then changed as any other.
pub(crate) fn plan_clone(saved: &Existing<'_>, wanted: &FullSpec, has_remains: bool) -> Result<Plan> {
    if let Some(changes) = fixed_changes(saved.spec, wanted).or_else(|| rolled_changes(saved.spec, wanted)) {
        return Err(Failure::bad_input(format!("the snapshot {} has settings that a clone cannot change", saved.name))
            .because(changes)
            .hint("leave them as they were saved, or create the cluster without --snapshot"));
    }
    let stopped = |node: &NodeSpec| Machine { name: node.name.clone(), state: MachineState::Stopped };
    let mut changes = plan_change(saved, &saved.joined.iter().map(stopped).collect::<Vec<_>>(), wanted)?.actions;
    // A clone has no ports yet that could change, and keeps the images that it no longer declares.
    changes.retain(|action| match action {
        Action::SetPorts | Action::SetLoadBalancer => false,
        Action::SetImages => wanted.provider.images().iter().any(|it| !saved.spec.provider.images().contains(it)),
        _ => true,
    });
    let discard = has_remains.then_some(Action::DiscardUnfinished);
    Ok(Plan { actions: discard.into_iter().chain([Action::CloneSnapshot]).chain(changes).collect() })
}

pub(crate) fn plan_change(existing: &Existing<'_>, machines: &[Machine], wanted: &FullSpec) -> Result<Plan> {
    if let Some(changes) = fixed_changes(existing.spec, wanted) {
        let name = existing.name;
        let problem = format!("the cluster {name} exists, with settings that cannot be changed on a live cluster");
        let hint =
            format!("replace it with `careen down {name}` and `careen up`, or give the new cluster another name");
        return Err(Failure::bad_input(problem).because(changes).hint(hint));
    }
    refuse_downgrade(existing, wanted)?;
    let mut actions = Vec::new();
    let (old, new) = (&existing.spec.provider, &wanted.provider);
    actions.extend((old.ports() != new.ports() || old.api_server() != new.api_server()).then_some(Action::SetPorts));
    actions.extend(
        (old.has_builtin_load_balancer() != new.has_builtin_load_balancer()).then_some(Action::SetLoadBalancer),
    );
    actions.extend((old.images() != new.images()).then_some(Action::SetImages));

    // A machine that is not on record was being added or removed when careen was interrupted.
    let is_lost = |name: &str| machines.iter().any(|it| it.name == name && it.state == MachineState::Lost);
    let kept = |name: &str| {
        let both = find(existing.joined, name).zip(find(&wanted.nodes, name));
        both.filter(|(old, new)| old.role == new.role && !is_lost(name))
    };
    for machine in machines.iter().filter(|machine| kept(&machine.name).is_some()) {
        match machine.state {
            MachineState::Running | MachineState::Lost => {}
            MachineState::Outdated => actions.push(Action::Restart(machine.name.clone())),
            MachineState::Stopped => actions.push(Action::Start(machine.name.clone())),
        }
    }
    let unwanted = machines.iter().filter(|machine| kept(&machine.name).is_none());
    actions.extend(unwanted.map(|machine| Action::Remove(machine.name.clone())));
    actions.extend(plan_roll(existing, wanted, |name| kept(name).is_some()));
    for node in &wanted.nodes {
        match kept(&node.name).map(|(old, _)| old) {
            None if node.role == Role::ControlPlane => actions.push(Action::JoinControlPlane(node.name.clone())),
            None => actions.push(Action::JoinWorker(node.name.clone())),
            Some(old) if (&old.labels, &old.taints) != (&node.labels, &node.taints) => {
                actions.push(Action::Relabel(node.name.clone()))
            }
            Some(_) => {}
        }
    }
    Ok(Plan { actions })
}

/// An API server may have stored what the minor before it cannot read.
fn refuse_downgrade(Existing { name, applied, .. }: &Existing<'_>, wanted: &FullSpec) -> Result<()> {
    let planes = applied.iter().filter_map(|(node, applied)| Some((node, applied.control_plane.as_ref()?)));
    let mut ahead = planes.filter(|(_, version)| version.minor > wanted.kubernetes_version.minor);
    ahead.next().map_or(Ok(()), |(node, version)| {
        Err(Failure::bad_input(format!("{node} already runs {version}, and Kubernetes cannot go back a minor"))
            .hint(format!("finish the upgrade with `careen up {name} --kubernetes-version {version}`")))
    })
}

/// No kubelet may be newer than any API server, so all of those go first.
fn plan_roll(Existing { applied, .. }: &Existing<'_>, new: &FullSpec, is_kept: impl Fn(&str) -> bool) -> Vec<Action> {
    let (mut upgrades, mut rolls) = (Vec::new(), Vec::new());
    let kept = new.nodes.iter().filter(|node| is_kept(&node.name));
    for (node, has) in kept.filter_map(|node| Some((node, applied.get(&node.name)?))) {
        let wanted = Applied::matching(new, node.role);
        let (is_worker, has_other_settings) = (node.role == Role::Worker, has.settings != wanted.settings);
        // A control plane's kubelet takes a new configuration together with its components.
        upgrades.extend((has_other_settings && !is_worker).then(|| Action::UpgradeControlPlane(node.name.clone())));
        let is_rolled = has.kubelet != wanted.kubelet || (has_other_settings && is_worker);
        rolls.extend(is_rolled.then(|| Action::Roll(node.name.clone())));
    }
    [upgrades, rolls].concat()
}

pub(crate) fn find<'a>(nodes: &'a [NodeSpec], name: &str) -> Option<&'a NodeSpec> {
    nodes.iter().find(|node| node.name == name)
}

/// What differs, a line for each, of the settings that only a new cluster can take.
pub fn fixed_changes(old: &FullSpec, new: &FullSpec) -> Option<String> {
    let control_planes = |spec: &FullSpec| spec.nodes.iter().filter(|node| node.role == Role::ControlPlane).count();
    let mut changes = Vec::new();
    let mut compare = |what: &str, old: String, new: String| {
        changes.extend((old != new).then(|| format!("{what}: {old} would become {new}")));
    };
    let (from, to) = (&old.kubernetes_version, &new.kubernetes_version);
    if to < from || to.minor > from.minor + 1 {
        compare("the Kubernetes version, which moves forward by one minor at most", from.to_string(), to.to_string());
    }
    if !new.provider.abilities().changes_control_planes {
        compare("the number of control planes", control_planes(old).to_string(), control_planes(new).to_string());
    }
    compare("the pod network", format!("{:?}", old.pod_network), format!("{:?}", new.pod_network));
    compare("the way to join", format!("{:?}", old.join_method), format!("{:?}", new.join_method));
    compare("the pod subnet", old.pod_subnets.to_string(), new.pod_subnets.to_string());
    compare("the service subnet", old.service_subnets.to_string(), new.service_subnets.to_string());
    // The fields above imply deep values, which would only repeat them.
    if changes.is_empty() {
        let flags_differ = |node: &NodeSpec| {
            find(&old.nodes, &node.name).is_some_and(|old| old.kubelet_extra_args != node.kubelet_extra_args)
        };
        let documents = [
            ("the InitConfiguration", old.init != new.init),
            ("the JoinConfiguration", old.join != new.join),
            ("a node's list of kubelet flags", new.nodes.iter().any(flags_differ)),
        ];
        let documents = documents.iter().filter(|(_, differs)| *differs && !new.provider.abilities().replaces_machines);
        changes.extend(documents.map(|(what, _)| format!("{what} differs")));
        changes.extend(unsafe_changes(&old.cluster, &new.cluster));
    }
    (!changes.is_empty()).then(|| changes.join("\n"))
}

/// What differs, a line for each, of the settings that a roll can change.
fn rolled_changes(old: &FullSpec, new: &FullSpec) -> Option<String> {
    let parts = [
        ("the Kubernetes version", old.kubernetes_version != new.kubernetes_version),
        ("the ClusterConfiguration", old.cluster != new.cluster),
        ("the KubeletConfiguration", old.kubelet != new.kubelet),
        ("the KubeProxyConfiguration", old.kube_proxy != new.kube_proxy),
        ("the list of patches", old.patches != new.patches),
    ];
    let lines: Vec<_> =
        parts.iter().filter(|(_, differs)| *differs).map(|(what, _)| format!("{what} differs")).collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use careen_api::cluster::{ClusterFile, Resolved, expand};

    use super::*;

    fn spec(body: &str) -> FullSpec {
        let text = format!("apiVersion: careen.dev/v1alpha1\nkind: Cluster\nmetadata: {{name: dev}}\nspec: {body}\n");
        expand(&ClusterFile::parse("dev.yaml", &text, Path::new("/")).unwrap().0, &Resolved::default()).unwrap()
    }

    fn workers(count: u32) -> FullSpec {
        spec(&format!("{{workers: [{{name: default, count: {count}}}]}}"))
    }

    fn machines(spec: &FullSpec, state: MachineState) -> Vec<Machine> {
        spec.nodes.iter().map(|node| Machine { name: node.name.clone(), state }).collect()
    }

    fn change(old: &FullSpec, machines: &[Machine], new: &FullSpec) -> Result<Vec<String>> {
        change_from(old, &matching(old), machines, new)
    }

    fn matching(spec: &FullSpec) -> BTreeMap<String, Applied> {
        spec.nodes.iter().map(|node| (node.name.clone(), Applied::matching(spec, node.role))).collect()
    }

    fn change_from(
        old: &FullSpec,
        applied: &BTreeMap<String, Applied>,
        machines: &[Machine],
        new: &FullSpec,
    ) -> Result<Vec<String>> {
        let plan = plan_change(&Existing { name: "dev", spec: old, joined: &old.nodes, applied }, machines, new)?;
        Ok(plan.actions.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn a_roll_that_has_stopped_goes_on_or_back_from_what_each_node_has() {
        let with = |more: &str| spec(&format!("{{workers: [{{count: 3}}], {more}}}"));
        let (old, new) = (with(""), with("patches: [{target: kubeletconfiguration, patch: {a: b}}]"));
        let mut applied = matching(&new);
        applied.get_mut("worker-2").unwrap().settings = None;
        applied.insert("worker-3".into(), Applied::matching(&old, Role::Worker));
        let plan = |old, wanted| change_from(old, &applied, &machines(old, MachineState::Running), wanted);
        let roll = |node| format!("drain worker-{node}, and upgrade its kubelet");
        assert_eq!(plan(&old, &new).unwrap(), [roll(2), roll(3)]);
        assert_eq!(plan(&old, &old).unwrap(), ["upgrade the control plane on control-plane-1", &roll(1), &roll(2)]);

        let earlier = with("kubernetesVersion: '1.33'");
        assert!(plan(&earlier, &earlier).unwrap_err().to_string().contains("control-plane-1 already runs v1.34.3"));
    }

    fn change_running(old: &FullSpec, new: &FullSpec) -> Result<Vec<String>> {
        change(old, &machines(old, MachineState::Running), new)
    }

    #[test]
    fn creation_initializes_one_node_and_joins_the_rest() {
        let plan = plan_creation(&spec("{controlPlane: {count: 3}, workers: [{name: gpu, count: 1}]}"), true);
        assert_eq!(
            plan.actions,
            [
                Action::DiscardUnfinished,
                Action::Initialize("control-plane-1".into()),
                Action::JoinControlPlane("control-plane-2".into()),
                Action::JoinControlPlane("control-plane-3".into()),
                Action::JoinWorker("gpu-1".into()),
            ]
        );
    }

    #[test]
    fn a_matching_cluster_needs_nothing() {
        assert!(change_running(&workers(2), &workers(2)).unwrap().is_empty());
    }

    #[test]
    fn only_the_difference_in_workers_is_touched() {
        assert_eq!(change_running(&workers(1), &workers(2)).unwrap(), ["create worker-2 and join it as a worker"]);
        assert_eq!(change_running(&workers(2), &workers(1)).unwrap(), ["remove worker-2"]);
    }

    #[test]
    fn a_stopped_node_is_not_started_just_to_be_removed() {
        let stopped = machines(&workers(1), MachineState::Stopped);
        assert_eq!(change(&workers(1), &stopped, &workers(0)).unwrap(), ["start control-plane-1", "remove worker-1"]);
    }

    #[test]
    fn a_worker_whose_join_was_interrupted_is_made_again() {
        let actions = change(&workers(0), &machines(&workers(1), MachineState::Running), &workers(1)).unwrap();
        assert_eq!(actions, ["remove worker-1", "create worker-1 and join it as a worker"]);
    }

    #[test]
    fn a_host_that_is_lost_or_changes_its_role_leaves_before_it_joins() {
        let hosts = |version: &str, roles: &[&str]| {
            let host = |(role, name)| format!("{{address: {name}, name: {name}, role: {role}}}");
            let hosts = Vec::from_iter(roles.iter().zip('a'..).map(host)).join(", ");
            spec(&format!("{{kubernetesVersion: '{version}', provider: {{ssh: {{hosts: [{hosts}]}}}}}}"))
        };
        let (plane, worker) = ("control-plane", "worker");
        let old = hosts("1.33", &[plane, plane, plane, worker]);
        let mut found = machines(&old, MachineState::Running);
        found[0].state = MachineState::Lost;
        assert_eq!(
            change(&old, &found, &hosts("1.34", &[plane, plane, worker, worker])).unwrap(),
            [
                "remove a",
                "remove c",
                "upgrade the control plane on b",
                "drain b, and upgrade its kubelet",
                "drain d, and upgrade its kubelet",
                "create a and join it as a control plane",
                "create c and join it as a worker",
            ]
        );
    }

    #[test]
    fn ports_and_labels_change_live() {
        let new = spec("{controlPlane: {labels: {a: b}}, provider: {local: {ports: [{host: 8080, node: 30080}]}}}");
        let actions = change_running(&spec("{}"), &new).unwrap();
        assert_eq!(actions, ["change the forwarded ports", "change the labels and taints of control-plane-1"]);
    }

    #[test]
    fn a_clone_starts_the_saved_nodes_and_changes_only_what_a_live_cluster_could() {
        let saved = workers(1);
        let existing = Existing { name: "base", spec: &saved, joined: &saved.nodes, applied: &matching(&saved) };
        let clone = |wanted| plan_clone(&existing, &wanted, true);
        let node = String::from;
        let first = [Action::DiscardUnfinished, Action::CloneSnapshot, Action::Start(node("control-plane-1"))];
        let more = [Action::Start(node("worker-1")), Action::JoinWorker(node("worker-2"))];
        assert_eq!(clone(workers(2)).unwrap().actions, [&first[..], &more].concat());
        assert_eq!(clone(workers(0)).unwrap().actions, [&first[..], &[Action::Remove(node("worker-1"))]].concat());
        assert_eq!(
            clone(spec("{controlPlane: {count: 3}}")).unwrap_err().chain,
            [
                "the snapshot base has settings that a clone cannot change",
                "the number of control planes: 1 would become 3"
            ]
        );
    }

    #[test]
    fn a_roll_touches_only_the_nodes_whose_settings_change() {
        let with = |more: &str| spec(&format!("{{workers: [{{count: 1}}], {more}}}"));
        let patched = |target: &str| with(&format!("patches: [{{target: {target}, patch: {{a: b}}}}]"));
        let (upgrade, roll) =
            ("upgrade the control plane on control-plane-1", |node| format!("drain {node}, and upgrade its kubelet"));
        let new_version = change_running(&with("kubernetesVersion: '1.33'"), &with("")).unwrap();
        assert_eq!(new_version, [upgrade, &roll("control-plane-1"), &roll("worker-1")]);
        assert_eq!(change_running(&with(""), &patched("etcd")).unwrap(), [upgrade]);
        assert_eq!(change_running(&with(""), &patched("kubeletconfiguration")).unwrap(), [upgrade, &roll("worker-1")]);
    }

    #[test]
    fn every_fixed_setting_that_differs_is_named() {
        let new = spec("{kubernetesVersion: '1.33.4', controlPlane: {count: 3}}");
        assert_eq!(
            change_running(&spec("{}"), &new).unwrap_err().chain[1],
            "the Kubernetes version, which moves forward by one minor at most: v1.34.3 would become v1.33.4\n\
             the number of control planes: 1 would become 3"
        );
    }
}
