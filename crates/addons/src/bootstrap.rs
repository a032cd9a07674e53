//! The add-ons that are installed with a cluster. Whoever creates the cluster has approved them.

use backon::{ExponentialBuilder, Retryable};
use careen_api::KubernetesVersion;
use careen_api::addon::Addon;
use careen_components::Settings;
use careen_core::{Failure, Reporter, Result};
use kube::Client;

use crate::refusal::{MISSING_RULES, NO_ANSWER};
use crate::{FetchPolicy, Fetched, Installer, Operation, PlanOptions, Power, PowerKind, Sources, Waiting, preview};

pub struct BootstrapAddons {
    fetched: Vec<Fetched>,
    brings_pod_network: bool,
}

impl BootstrapAddons {
    /// Fetches and renders them, so that a broken one is found before the cluster is made. `None` if there are none.
    pub async fn check(addons: &[Addon], kubernetes: &KubernetesVersion, reporter: &Reporter) -> Result<Option<Self>> {
        if addons.is_empty() {
            return Ok(None);
        }
        let fetched = Sources::new(FetchPolicy::TRUSTED, Settings::from_env()?).fetch(addons, None, reporter).await?;
        Self::of(fetched, kubernetes, reporter).await.map(Some)
    }

    /// As [`Self::check`], for add-ons that were fetched under another policy.
    pub async fn of(mut fetched: Vec<Fetched>, kubernetes: &KubernetesVersion, reporter: &Reporter) -> Result<Self> {
        let releases = preview(&fetched, kubernetes).await?;
        for skipped in fetched.extract_if(.., |fetched| fetched.addon.plan_only) {
            reporter.warn(format!("{} is not installed, because its document sets dryRun", skipped.addon.name));
        }
        let writes_cni = |power: &Power| power.kind == PowerKind::HostPath && power.detail.starts_with("/etc/cni");
        let mut installed = releases.iter().filter(|release| fetched.iter().any(|one| one.addon.name == release.name));
        let brings_pod_network = installed.any(|release| release.permissions().powers.iter().any(writes_cni));
        Ok(Self { fetched, brings_pod_network })
    }

    /// Whether one of them writes the nodes' CNI configuration.
    pub fn brings_pod_network(&self) -> bool {
        self.brings_pod_network
    }

    /// Renders them again, for the cluster as it turned out. Gives the names of those that had to be changed.
    pub async fn install(&self, client: Client, waiting: Waiting, reporter: &Reporter) -> Result<Vec<String>> {
        let installer = Installer::new(client);
        let attempt = async || -> Result<_> {
            let releases = installer.prepare(&self.fetched, &installer.catalog().await?).await?;
            let plan = installer.plan(releases, PlanOptions::default()).await?;
            installer.apply(&plan, waiting, reporter).await.map(|_| plan)
        };
        // A new cluster's load balancer may still pick a control plane that is starting, and has not read its roles.
        let may_pass = |failure: &Failure| failure.has_code(NO_ANSWER) || failure.has_code(MISSING_RULES);
        let plan = attempt.retry(ExponentialBuilder::new().with_max_times(5)).when(may_pass).await?;
        Ok(plan.addons.into_iter().filter(|addon| addon.operation != Operation::None).map(|addon| addon.name).collect())
    }
}
