//! The add-on operator, and the approvals that it works under.
//!
//! The operator holds no rights over add-ons' objects. It applies each add-on as a user of its own, whose roles an
//! approver wrote. What RBAC cannot express is in the `AddonApproval`, which the operator checks and cannot widen.

mod approval;
mod approver;
mod converge;
mod grant;
mod manifests;
mod reconcile;
mod resources;
mod review;
mod roles;
mod sets;
mod status;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use careen_components::Settings;
use careen_core::{Context, Result};
use careen_kube::controller::{Controller, changes};
use futures::{Stream, stream};

pub use self::approval::{Approver, Prompt};
pub use self::manifests::{ManifestOptions, direct_address, manifests, workload};
use self::resources::{ADDON, APPROVAL, Kind, SET};
use crate::api::Api;
use crate::catalog::RecentCatalog;
use crate::{Catalog, FetchPolicy, Sources};

const NAMESPACE: &str = "careen-system";
const ACCOUNT: &str = "careen-operator";

/// Reconciles `Addon` and `AddonSet` resources until a signal comes.
pub async fn run(controller: &Controller, components: Settings) -> Result<()> {
    let config = &controller.config.addons;
    let policy = FetchPolicy::from(config);
    let shared = || Shared {
        client: controller.client.clone(),
        reporter: controller.reporter.clone(),
        sources: Sources::new(policy, components.clone()),
        resync: config.resync_period.0,
        catalog: RecentCatalog::default(),
    };
    let work = async {
        require_installation(controller).await?;
        let addon_changes = stream::select(watch(controller, ADDON), watch(controller, APPROVAL));
        let addons = controller.work(reconcile::Addons(shared()), addon_changes);
        let sets = controller.work(sets::Sets::new(shared()), watch(controller, SET));
        futures::try_join!(addons, sets).map(|(never, _): (Infallible, _)| never)
    };
    controller.run(ACCOUNT, work).await
}

/// Approves the add-ons that have `autoApprove`, until a signal comes.
pub async fn run_approver(controller: &Controller) -> Result<()> {
    let work = async {
        require_installation(controller).await?;
        let (approver, reporter) = (Approver::new(controller.client.clone()), controller.reporter.clone());
        controller.work(approver::Automatic { approver, reporter }, approver::requests(controller.client.clone())).await
    };
    controller.run("careen-approver", work).await
}

async fn require_installation(controller: &Controller) -> Result<()> {
    let api = Api::new(controller.client.clone());
    let listed = api.read(&format!("{}?limit=1", ADDON.address(None, "").collection()), "application/json").await;
    listed.map(drop).context("could not list Addon resources").map_err(|failure| {
        careen_core::Failure { hint: None, ..failure }.hint("run `careen operator manifests | kubectl apply -f -`")
    })
}

fn watch(controller: &Controller, kind: Kind) -> impl Stream<Item = String> {
    changes(kube::Api::all_with(controller.client.clone(), &kind.resource()), controller.reporter.clone())
}

/// What one kind's reconciles have in common.
struct Shared {
    client: kube::Client,
    reporter: careen_core::Reporter,
    sources: Sources,
    resync: Duration,
    catalog: RecentCatalog,
}

impl Shared {
    /// As the operator itself. Each has its own share of requests in flight.
    fn api(&self) -> Api {
        Api::new(self.client.clone())
    }

    async fn catalog(&self) -> Result<Arc<Catalog>> {
        self.catalog.get(&self.api()).await
    }
}
