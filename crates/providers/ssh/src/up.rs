//! `up`: check every host, refuse or ask, and hand the cluster to the engine.

use std::collections::BTreeMap;
use std::rc::Rc;

use careen_api::cluster::{ClusterFile, Resolved, Role};
use careen_cluster::{Action, ClusterFolder, Goal, MachineState, Plan, UpOptions, converge, plan_from};
use careen_core::{Context, Failure, Reporter, Result};
use careen_kubeadm::coredns_tag_after;
use itertools::Itertools;

use crate::hosts::{Hosts, ssh_of};
use crate::machines::{self, SshMachines, Wanted};
use crate::members::{Members, wipe};
use crate::placement::{Candidate, Placed, Standing, place, with_names};
use crate::provider::remember_machines;
use crate::session::Session;
use crate::state::State;
use crate::transfer::Supplies;
use crate::{access, adoption, backups, checks};

/// All that `up` has found and would do. Making one changes nothing.
pub(crate) struct Up {
    pub members: Members,
    /// With every host's name.
    pub file: ClusterFile,
    pub wanted: BTreeMap<String, Wanted>,
    /// These have the cluster's files, and no place in it.
    pub former: Vec<Rc<Session>>,
    pub adopts: bool,
}

/// Fails with every problem of every host of the file. Otherwise gives each one's session and place, in its order.
pub(crate) fn check_hosts(name: &str, file: &ClusterFile, hosts: &Hosts) -> Result<(Vec<Rc<Session>>, Vec<Placed>)> {
    let spec = Goal::new(file.clone(), Resolved::default())?.spec;
    let answered =
        ssh_of(file)?.hosts.iter().zip(&hosts.listed).filter_map(|(host, it)| Some((host, it.as_ref().ok()?)));
    let (mut sessions, mut candidates) = (Vec::new(), Vec::new());
    for (host, session) in answered {
        let member = hosts.members.iter().find(|(_, it)| Rc::ptr_eq(it, session)).map(|(node, _)| node.as_str());
        candidates.push(Candidate { host, survey: &session.survey, member });
        sessions.push(session.clone());
    }
    let ((placed, misplaced), mut problems) = (place(name, &candidates, hosts.state.as_ref()), hosts.unreachable());
    let hint = if problems.is_empty() {
        "mend them, or take them out of the file"
    } else {
        "`ssh ADDRESS sudo -n true` must pass without a question, with a host key that you have checked; take a dead host \
         out of the file"
    };
    // Without its control planes, the cluster's own hosts would pass for strangers.
    if hosts.state.is_some() || problems.is_empty() {
        problems.extend(misplaced);
    }
    let is_finished = hosts.state.as_ref().is_some_and(|state| state.record.finished);
    for (Candidate { host, survey, member }, Placed { node, standing, .. }) in candidates.iter().zip(&placed) {
        let mut own = checks::problems(survey, host.role, *standing, &spec);
        if let Some(other) = hosts.members.get(node).filter(|_| is_finished && member.is_none()) {
            own.push(format!("has the name {node}, which {} still has; give it another `name`", other.address()));
        }
        problems.extend(own.into_iter().map(|problem| format!("{} {problem}", host.address)));
    }
    if problems.is_empty() {
        return Ok((sessions, placed));
    }
    Err(Failure::new("not every host can be used, so none was changed")
        .because(problems.join("\n"))
        .hint(hint)
        .preflight())
}

pub(crate) fn wanted(sessions: &[Rc<Session>], placed: &[Placed]) -> BTreeMap<String, Wanted> {
    let one = |(session, placed): (&Rc<Session>, &Placed)| {
        (placed.node.clone(), Wanted { session: session.clone(), node_address: placed.address })
    };
    sessions.iter().zip(placed).map(one).collect()
}

impl Up {
    pub(crate) async fn observe(
        folder: &ClusterFolder,
        file: &ClusterFile,
        hosts: Hosts,
        options: &UpOptions,
    ) -> Result<Self> {
        let name = folder.name();
        let (sessions, mut placed) = check_hosts(name, file, &hosts)?;
        let adopts = placed.iter().any(|it| it.standing == Standing::Adoptable);
        if hosts.state.is_none() && folder.finished_record().is_ok() {
            let problem = format!("this machine knows a cluster {name}, and none of the file's control planes has it");
            return Err(Failure::bad_input(problem).hint(format!(
                "keep one of its control planes in the file, bring it back with `careen backup restore`, or remove it with \
                 `careen down {name}`"
            )));
        }
        let with_standing = |wanted| sessions.iter().zip(&placed).filter(move |(_, it)| it.standing == wanted);
        let mut former = with_standing(Standing::Former).map(|(session, _)| session.clone()).collect_vec();
        let (mut state, members) = match hosts.state {
            Some(state) if state.record.finished => (state, hosts.members),
            // Nobody has had its kubeconfig, so it holds nothing of theirs.
            Some(_) => {
                former = former.into_iter().chain(hosts.members.into_values()).unique_by(Rc::as_ptr).collect();
                (State::new(), BTreeMap::new())
            }
            None if adopts => {
                let state =
                    adoption::read(file, &sessions, &mut placed).await.context("could not adopt the cluster")?;
                (state, placed.iter().map(|it| it.node.clone()).zip(sessions.iter().cloned()).collect())
            }
            None => (State::new(), BTreeMap::new()),
        };
        for (node, session) in &members {
            state.hosts.entry(node.clone()).and_modify(|entry| entry.address = session.address().into());
        }
        let file = with_names(file, &placed);
        let file = state.inheritance.iter().fold(file, ClusterFile::inheriting);
        let members = Members::new(state, members, Supplies::new(&options.components));
        Ok(Self { members, file, wanted: wanted(&sessions, &placed), former, adopts })
    }

    /// A cluster keeps its version, and the tags of that version's images, until its file names another.
    fn goal(&self) -> Result<Goal> {
        Goal::new(self.file.clone(), self.members.state.borrow().record.resolved.clone())
    }

    pub(crate) fn plan(&self, name: &str) -> Result<Plan> {
        let (state, machines, goal) = (self.members.state.borrow(), machines::list(&self.members), self.goal()?);
        let plan = plan_from(name, Some(state.record.clone()).filter(|record| record.finished), &machines, &goal)?;
        let planes = state.record.nodes.iter().filter(|node| node.role == Role::ControlPlane).collect_vec();
        let is_lost = |node: &str| machines.iter().any(|it| it.name == node && it.state == MachineState::Lost);
        let lost = planes.iter().map(|node| &node.name).filter(|node| is_lost(node)).collect_vec();
        if !lost.is_empty() && lost.len() * 2 >= planes.len() && goal.spec.cluster.etcd.local.is_some() {
            return Err(Failure::new(format!("etcd has no majority without {}", lost.iter().join(", ")))
                .hint("bring one back and keep it in the file, or run `careen backup restore`"));
        }
        if !planes.is_empty() && planes.iter().all(|node| plan.removals().contains(&node.name)) {
            return Err(Failure::bad_input("the file keeps none of the cluster's control planes")
                .hint("add the new ones with one `up`, and remove the old with another"));
        }
        let adds_control_plane = plan.actions.iter().any(|action| matches!(action, Action::JoinControlPlane(_)));
        if adds_control_plane && goal.spec.cluster.control_plane_endpoint.is_empty() {
            return Err(Failure::bad_input(
                "kubeadm made this cluster without a controlPlaneEndpoint, so it can have one control plane only",
            ));
        }
        let is_repair = |action: &Action| matches!(action, Action::Remove(_) | Action::Start(_) | Action::Relabel(_));
        if let Some(rotation) = state.rotation.as_ref().filter(|_| !plan.actions.iter().all(is_repair)) {
            return Err(rotation.is_unfinished(name).because("until then, `up` can only remove hosts"));
        }
        Ok(plan)
    }

    /// What the engine's plan leaves out.
    pub(crate) fn first_steps(&self) -> Vec<String> {
        let adoption = self.adopts.then(|| format!("adopt the cluster on {}", self.wanted.keys().join(", ")));
        adoption.into_iter().chain(self.former.iter().map(|host| format!("reset {}", host.address()))).collect()
    }

    /// What needs the user's consent. A step that an interrupted `up` had begun does not.
    fn losses(&self, plan: &Plan) -> Vec<String> {
        let state = self.members.state.borrow();
        let removed = plan.removals().into_iter().filter(|node| state.has_joined(node)).map(|node| {
            match self.members.find(&node) {
                Some(host) => format!("drain {node}, remove it from the cluster, and reset {}", host.address()),
                None => format!("remove {node} from the cluster; it is wiped, or does not answer"),
            }
        });
        let is_harmless = !self.adopts && !self.former.iter().any(|it| state.record.finished && it.survey.is_node());
        let changes = plan.actions.iter().filter(|_| self.adopts).map(ToString::to_string);
        self.first_steps().into_iter().filter(|_| !is_harmless).chain(removed).chain(changes).collect()
    }

    /// Tells whether that took a change.
    pub(crate) async fn run(self, folder: &ClusterFolder, options: &UpOptions, reporter: &Reporter) -> Result<bool> {
        backups::check(&self.file)?;
        let losses = self.losses(&self.plan(folder.name())?);
        if !losses.is_empty() {
            options.consent.obtain(&format!("This will:\n  {}", losses.join("\n  ")), reporter)?;
        }
        let _lock = folder.lock(reporter).await?;
        self.converge(folder, options, reporter).await
    }

    /// The caller holds the folder's lock.
    pub(crate) async fn converge(
        &self,
        folder: &ClusterFolder,
        options: &UpOptions,
        reporter: &Reporter,
    ) -> Result<bool> {
        let (Self { members, wanted, .. }, mut goal) = (self, self.goal()?);
        let (version, record) = (goal.spec.kubernetes_version.clone(), members.state.borrow().record.clone());
        let is_new_version = record.resolved.kubernetes_version.as_ref() != Some(&version);
        let mut resolved = record.resolved.clone();
        // Before any host is touched, since it may take minutes, or fail.
        for (node, host) in wanted.iter().filter(|it| is_new_version || !record.applied.contains_key(it.0)) {
            let set = members.supplies.components(&host.session, &version, reporter).await;
            let set = set.with_context(|| format!("could not supply {node}"))?;
            if is_new_version {
                resolved.kubernetes_version = Some(version.clone());
                let running = record.finished.then(|| record.spec()).transpose()?;
                let offered = set.coredns_tag();
                let coredns = running.as_ref().map_or(offered, |spec| coredns_tag_after(&spec.cluster, offered));
                (resolved.etcd_tag, resolved.coredns_tag) = (Some(set.etcd_tag().into()), Some(coredns.into()));
            }
        }
        goal = Goal::new(goal.file, resolved)?;
        goal.deletes_volumes = options.consent.deletes_volumes;

        wipe(self.former.clone(), &members.supplies, false, reporter).await?;
        backups::keep_key(members, &self.file, &options.home, reporter)?;
        if record.finished {
            folder.save(&record)?
        } else {
            folder.forget()?
        }
        let machines = SshMachines::new(folder, members, wanted, &goal.spec, reporter);
        let plan = Box::pin(converge(&machines, folder, &goal, options.timeout, reporter)).await?;

        let is_reconfigured = members.configure(&goal.spec, reporter).await?;
        let client = access::save_kubeconfig(folder, members).await?;
        remember_machines(folder, members)?;
        backups::make_first(members, &client, is_reconfigured, reporter).await?;
        Ok(self.adopts || is_reconfigured || !plan.actions.is_empty())
    }
}
