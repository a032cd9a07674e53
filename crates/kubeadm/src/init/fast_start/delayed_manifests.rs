//! Starts a new controller manager and scheduler when the API server is about to be ready for them.
//!
//! Started with it, they take processors that it needs, ask before it has made their roles, and on being refused back
//! off for up to four seconds. The files that a killed `init` never wrote are written by the next, like any others.

use std::cell::RefCell;
use std::time::Duration;

use careen_core::{Check, Reporter, Result, Wait};

use super::calls_are_held;
use crate::init::Init;
use crate::layout::Component;
use crate::plan::Plan;

const LONGEST_DELAY: Duration = Duration::from_secs(10);
const FIRST_ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/cluster-admin";

/// The writing of manifests that the kubelet is not to see yet.
pub(super) type Delayed = RefCell<Vec<Plan>>;

/// Returns what is to be done of `plan` now.
pub(in crate::init) fn delay_manifest(init: &Init, component: Component, mut plan: Plan) -> Plan {
    // A scheduler whose calls are held loses nothing by starting early, and is then out of the first pods' way.
    let follows =
        component == Component::ControllerManager || component == Component::Scheduler && !calls_are_held(init);
    if follows && init.awaits_local_server && !init.options.init.dry_run && !init.disk.exists(&component.manifest()) {
        init.fast_start.delayed.borrow_mut().push(plan.postpone(&component.manifest()));
    }
    plan
}

/// A server that stays away is left for the health checks to explain.
pub(in crate::init) async fn write_manifests_when_due(init: &Init) -> Result<()> {
    let is_due = async || {
        let client = init.client().await?;
        // Once it has begun on the roles, it ends them in less time than a pod takes to start.
        let is_time = calls_are_held(init) || client.find(FIRST_ROLE).await?.is_some();
        Ok(Check::when(is_time, "it has not begun on its roles"))
    };
    if !init.fast_start.delayed.borrow().is_empty() {
        let _ = Wait::new("the API server", LONGEST_DELAY).poll(is_due).await;
    }
    write_manifests(init)
}

pub(in crate::init) fn write_manifests(init: &Init) -> Result<()> {
    init.fast_start.delayed.take().into_iter().try_for_each(|plan| init.disk.apply(plan, &Reporter::silent()))
}
