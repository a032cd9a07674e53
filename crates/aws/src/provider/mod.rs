//! Clusters on EC2. `docs/aws-clusters.md` has what they consist of.
//!
//! ```text
//! file + state ─▶ design ─┬▶ plan ─▶ groundwork, groups ─▶ nodes
//! account ─▶ observe ─────┘  (pure)
//! ```

mod addons;
mod assets;
mod design;
mod etcd;
mod groundwork;
mod groups;
mod launch;
mod nodes;
mod observe;
mod plan;
mod remote;
mod session;
mod ssm;
mod state;
mod store;
mod volume;

use std::path::Path;

use careen_api::cluster::{AwsSpec, ClusterFile, Facts};
use careen_cluster::cloud::{Cloud, Options, Output, Task};
use careen_cluster::{ClusterFolder, Goal};
use careen_components::sha256;
use careen_runtime::{Context, Reporter, Result};

use self::design::Identity;
use self::session::Session;
use self::state::{STATE, State};
use self::store::Store;
pub use self::volume::attach_volume;
use crate::Aws;
use crate::calls::{call, if_there};
use crate::janitor::delete_cluster;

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
        let observe = |_| Session::observe(self, file);
        let mut session = reporter.step("observe", "Reading the account", observe).await?;
        let (is_settled, _lock) = (session.is_settled()?, folder.lock(reporter).await?);
        let outcome = if is_settled {
            Box::pin(session.converge(folder, options, reporter)).await
        } else {
            // First, so that `down` can find even the lock.
            session.record_in(folder)?;
            let work = async {
                let mut has_changed = false;
                loop {
                    let mut session = Session::observe(self, file).await?;
                    has_changed |= session.converge(folder, options, reporter).await?;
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

    /// The state goes last, so that whatever is left can still be brought up or down.
    async fn down(&self, file: &ClusterFile, reporter: &Reporter) -> Result<()> {
        if let Some((state, mut version)) = self.store.read_json::<State>(STATE).await?.filter(|(it, _)| it.finished) {
            State { finished: false, ..state }.save(&self.store, &mut version).await?;
        }
        delete_cluster(&self.aws, &self.id.tag(), reporter).await?;
        // Only now, since a table that has lost its tag is not looked at again.
        self.leave_shared_tables(file).await?;
        for object in self.store.list().await?.iter().map(String::as_str).chain([STATE]) {
            self.store.delete(object).await?;
        }
        Ok(())
    }

    /// With the instances gone, the routes to their pods are blackholes. Any other is someone else's.
    async fn leave_shared_tables(&self, file: &ClusterFile) -> Result<()> {
        let Some(vpc) = &self.spec.vpc.id else { return Ok(()) };
        let (ec2, tag, pods) =
            (self.aws.ec2(), self.id.kubernetes_tag(), Goal::new(file.clone(), Facts::default())?.spec.pod_subnet);
        let tables = observe::tables_of(&self.aws, vpc, &self.spec.vpc.subnets).await?;
        for table in tables.iter().filter(|table| table.tags().iter().any(|it| it.key() == Some(&tag))) {
            let id = table.route_table_id().unwrap_or_default();
            let dead = table.routes().iter().filter(|route| route.state().is_some_and(|it| it.as_str() == "blackhole"));
            let is_ours = |range: &&str| range.parse::<ipnet::Ipv4Net>().is_ok_and(|range| pods.contains(&range));
            for range in dead.filter_map(|route| route.destination_cidr_block()).filter(is_ours) {
                if_there(call!(ec2.delete_route().route_table_id(id).destination_cidr_block(range)))?;
            }
            call!(ec2.delete_tags().resources(id).tags(aws_sdk_ec2::types::Tag::builder().key(&tag).build()))?;
        }
        Ok(())
    }
}

/// One process at a time works on a folder, and a reboot ends it.
fn holder(folder: &ClusterFolder) -> String {
    let [host, boot] = ["hostname", "random/boot_id"]
        .map(|name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default());
    format!("{} ({})", host.trim(), &sha256(format!("{boot}{}", folder.path().display()).as_bytes())[..12])
}

impl Cloud for AwsProvider {
    fn plan<'a>(&'a self, file: &'a ClusterFile) -> Task<'a, Vec<String>> {
        Box::pin(async { Session::observe(&Site::of(file).await?, file).await?.plan() })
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
            let session = Session::observe(&Site::of(file).await?, file).await?;
            session.state.finished.then(|| session.new_kubeconfig()).transpose()
        })
    }

    fn down<'a>(&'a self, folder: &'a ClusterFolder, file: &'a ClusterFile, reporter: &'a Reporter) -> Task<'a, ()> {
        Box::pin(async {
            let site = Site::of(file).await?;
            let work =
                reporter.step("down", format!("Removing {}", site.id.name), async |step| site.down(file, &step).await);
            site.store.locked(&holder(folder), reporter, Box::pin(work)).await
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
