//! Clusters on EC2. `docs/aws-clusters.md` has what they consist of.
//!
//! ```text
//! file + state ─▶ design ─┬▶ plan ─▶ infrastructure, groups ─▶ nodes
//! account ─▶ observe ─────┘  (pure)
//! ```

mod addons;
mod assets;
mod attestation;
mod design;
mod down;
mod etcd;
mod firewalls;
mod groups;
mod infrastructure;
mod launch;
mod nodes;
mod observe;
mod plan;
mod remote;
mod retirement;
mod session;
mod ssm;
mod state;
mod store;
mod volume;

use std::path::Path;

use careen_api::cluster::{AwsSpec, ClusterFile};
use careen_cluster::cloud::{Cloud, Options, Output, Task};
use careen_cluster::{ClusterFolder, Consent};
use careen_components::sha256;
use careen_core::{Context, Reporter, Result};

pub use self::attestation::{Ec2Records, InstanceProver};
use self::design::Identity;
use self::session::Session;
use self::store::Store;
pub use self::volume::attach_volume;
use careen_aws_sdk::Aws;

/// It takes its credentials from where the AWS CLI does.
pub struct AwsProvider;

/// Where a cluster is, or would be.
struct Site {
    aws: Aws,
    store: Store,
    id: Identity,
    spec: AwsSpec,
}

impl Site {
    async fn of(file: &ClusterFile) -> Result<Self> {
        let (name, spec) =
            file.name.as_ref().zip(file.spec.provider.aws.as_deref()).context("it is no cluster on AWS")?;
        let aws = Aws::load_for(&spec.region).await;
        let store = Store::open(&aws, &spec.state, name).await?;
        Ok(Self { id: Identity::new(name, &store.place), aws, store, spec: spec.clone() })
    }

    async fn up(
        &self,
        folder: &ClusterFolder,
        file: &ClusterFile,
        options: &Options,
        reporter: &Reporter,
    ) -> Result<bool> {
        let observe = |_| Session::observe(self, file, options.consent);
        let mut session = reporter.step("observe", "Reading the account", observe).await?;
        let (is_settled, _lock) = (session.is_settled()?, folder.lock(reporter).await?);
        let outcome = if is_settled {
            Box::pin(session.converge(folder, options, reporter)).await
        } else {
            // First, so that `down` can find even the lock.
            session.record_in(folder)?;
            let work = async {
                let (mut has_changed, mut consent) = (false, options.consent);
                loop {
                    let mut session = Session::observe(self, file, consent).await?;
                    has_changed |= session.converge(folder, options, reporter).await?;
                    consent = session.consent;
                    if session.state.etcd.is_none() {
                        return Ok(has_changed);
                    }
                }
            };
            self.store.locked(&holder(folder), reporter, Box::pin(work)).await
        };
        let name = folder.name();
        let hint = format!(
            "run this again to go on; `careen dump {name} --to DIR` collects logs, and `careen down {name}` removes the cluster"
        );
        outcome.map_err(|failure| failure.hint(hint))
    }
}

/// One process at a time works on a folder, and a reboot ends it.
fn holder(folder: &ClusterFolder) -> String {
    let [host, boot] = ["hostname", "random/boot_id"]
        .map(|name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default());
    format!("{} ({})", host.trim(), &sha256(format!("{boot}{}", folder.path().display()).as_bytes())[..12])
}

impl Cloud for AwsProvider {
    fn plan<'a>(&'a self, file: &'a ClusterFile, consent: Consent, reporter: &'a Reporter) -> Task<'a, Vec<String>> {
        Box::pin(async move {
            let session = Session::observe(&Site::of(file).await?, file, consent).await?;
            let plan = session.plan()?;
            let losses = session.losses(reporter).await?;
            losses.into_iter().filter(|line| !plan.contains(line)).for_each(|line| reporter.warn(line));
            Ok(plan)
        })
    }

    fn up<'a>(
        &'a self,
        folder: &'a ClusterFolder,
        file: &'a ClusterFile,
        options: &'a Options,
        reporter: &'a Reporter,
    ) -> Task<'a, bool> {
        Box::pin(async { Site::of(file).await?.up(folder, file, options, reporter).await })
    }

    fn kubeconfig<'a>(&'a self, file: &'a ClusterFile) -> Task<'a, Option<String>> {
        Box::pin(async {
            let session = Session::observe(&Site::of(file).await?, file, Consent::THROWAWAY).await?;
            session.state.finished.then(|| session.new_kubeconfig()).transpose()
        })
    }

    fn down<'a>(
        &'a self,
        folder: &'a ClusterFolder,
        file: &'a ClusterFile,
        consent: Consent,
        reporter: &'a Reporter,
    ) -> Task<'a, bool> {
        Box::pin(async move {
            let site = Site::of(file).await?;
            site.store.locked(&holder(folder), reporter, Box::pin(site.down(file, consent, reporter))).await
        })
    }

    fn dump<'a>(&'a self, file: &'a ClusterFile, target: &'a Path, reporter: &'a Reporter) -> Task<'a, ()> {
        Box::pin(async {
            let Site { aws, id, .. } = Site::of(file).await?;
            remote::dump(&aws, &id, target, reporter).await
        })
    }

    fn exec<'a>(&'a self, file: &'a ClusterFile, node: &'a str, command: &'a [String]) -> Task<'a, Output> {
        Box::pin(async move {
            let Site { aws, id, .. } = Site::of(file).await?;
            remote::exec(&aws, &id, node, command).await
        })
    }
}
