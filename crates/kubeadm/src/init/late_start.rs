//! Starts a new controller manager and scheduler when the API server is about to be ready for them.
//!
//! Started with it, they take processors that it needs, ask before it has made their roles, and on being refused back
//! off for up to four seconds. The files that a killed `init` never wrote are written by the next, like any others.

use std::cell::RefCell;
use std::time::Duration;

use careen_core::{Check, Reporter, Result, Wait};

use super::Init;
use crate::layout::Component;
use crate::plan::{Disk, Plan};
use crate::settings::argument;

const LONGEST_HOLD: Duration = Duration::from_secs(10);
const FIRST_ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/cluster-admin";

/// The writing of manifests that the kubelet is not to see yet.
#[derive(Default)]
pub(super) struct HeldBack(RefCell<Vec<Plan>>);

impl HeldBack {
    pub(super) fn release(&self, disk: &Disk) -> Result<()> {
        self.0.take().into_iter().try_for_each(|plan| disk.apply(plan, &Reporter::silent()))
    }
}

impl Init {
    /// Whether they call a local cluster's gateway, where a call that comes too early waits and is not refused.
    pub(super) fn calls_are_held(&self) -> bool {
        argument(&self.options.cluster.controller_manager.extra_args, "master").is_some()
    }

    /// Returns what is to be done of `plan` now.
    pub(super) fn hold_back(&self, component: Component, mut plan: Plan) -> Plan {
        // A scheduler whose calls are held loses nothing by starting early, and is then out of the first pods' way.
        let follows =
            component == Component::ControllerManager || component == Component::Scheduler && !self.calls_are_held();
        if follows && self.awaits_local_server && !self.options.init.dry_run && !self.disk.exists(&component.manifest())
        {
            self.held_back.0.borrow_mut().push(plan.postpone(&component.manifest()));
        }
        plan
    }

    /// This only saves time, so a server that stays away is left for the health checks to explain.
    pub(super) async fn release_in_turn(&self) -> Result<()> {
        let turn = async || {
            let client = self.client().await?;
            // Once it has begun on the roles, it ends them in less time than a pod takes to start.
            let is_time = self.calls_are_held() || client.find(FIRST_ROLE).await?.is_some();
            Ok(if is_time { Check::Ready(()) } else { Check::Pending("it has not begun on its roles".into()) })
        };
        if !self.held_back.0.borrow().is_empty() {
            let _ = Wait::new("the API server", LONGEST_HOLD).poll(turn).await;
        }
        self.held_back.release(&self.disk)
    }
}
