//! One instance's cluster, wherever it runs.

use std::time::Duration;

use careen_addons::{BootstrapAddons, ForeignKubeconfig, Waiting};
use careen_api::addon::Addon;
use careen_api::cluster::{ClusterFile, PodNetwork};
use careen_api::test_cluster::{Blueprint, InstanceSpec};
use careen_cluster::external::{Access, ExternalCluster, Progress};
use careen_core::{Context, Failure, Reporter, Result};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Api, Client};
use serde_json::{from_value, json};

use super::on_aws::AwsCluster;
use super::place::{Live, Place, answer, within};
use crate::hosted::{Health, HostedCluster, PodSettings};

const CHECK_LIMIT: Duration = Duration::from_secs(10);
/// For each of an add-on's waits. Another try goes on from there.
const ADDON_WAIT: Duration = Duration::from_mins(5);

pub(super) struct Cluster<'a> {
    place: Place<'a>,
    provider: Provider,
    pub addons: Vec<Addon>,
}

enum Provider {
    Hosted { pod: Box<HostedCluster>, file: Box<ClusterFile>, owner: OwnerReference, timeout: Option<Duration> },
    OnAws(Box<AwsCluster>),
    External(Box<ExternalCluster>),
}

impl<'a> Cluster<'a> {
    pub(super) fn of(place: Place<'a>, instance: &Live<InstanceSpec>) -> Result<Self> {
        let InstanceSpec { template, overrides, .. } = &instance.spec;
        let recipe = place.recipe(template, overrides, &instance.name)?;
        let (client, owner) = (place.shared.client.clone(), instance.as_owner());
        let provider = match recipe.blueprint {
            Blueprint::Hosted(file) => {
                let pod = HostedCluster::new(client, place.namespace, &instance.name).into();
                Provider::Hosted { pod, file, owner, timeout: template.start_timeout.map(Into::into) }
            }
            Blueprint::OnAws(file) => Provider::OnAws(AwsCluster::new(*file, &instance.uid)?.into()),
            Blueprint::External(spec) => {
                Provider::External(ExternalCluster::new(client, place.namespace, *spec, owner).into())
            }
        };
        Ok(Self { place, provider, addons: recipe.addons })
    }

    /// Finds what would be refused, and makes nothing.
    pub(super) async fn rehearse(&self) -> Result<()> {
        match &self.provider {
            Provider::Hosted { .. } | Provider::OnAws(_) => Ok(()),
            Provider::External(cluster) => cluster.rehearse().await,
        }
    }

    pub(super) async fn progress(&self, may_create: bool) -> Result<Progress> {
        match &self.provider {
            Provider::Hosted { pod, file, owner, timeout } => {
                Ok(match pod.ensure(file, owner, &self.pod_settings(*timeout)?).await? {
                    Health::Starting(reason) => Progress::Waiting(reason),
                    Health::Ready { kubeconfig } => {
                        Progress::Reachable { access: Access::whole(kubeconfig), unready: None }
                    }
                    Health::Broken(cause) => Progress::Gone(cause),
                })
            }
            Provider::OnAws(cluster) => cluster.progress(may_create, &self.place.shared.components).await,
            Provider::External(cluster) => {
                if may_create {
                    cluster.create().await?;
                }
                cluster.progress().await
            }
        }
    }

    fn pod_settings(&self, timeout: Option<Duration>) -> Result<PodSettings> {
        let hosted = self.place.shared.config.hosted.clone();
        let image = hosted.image.ok_or_else(|| Failure::bad_input("testClusters.hosted.image is not configured"))?;
        let usual = PodSettings::new(image);
        Ok(PodSettings {
            image_pull_secrets: hosted.image_pull_secrets,
            node_selector: hosted.node_selector,
            tolerations: from_value(json!(hosted.tolerations))?,
            resources: from_value(json!(hosted.resources))?,
            offline: hosted.offline,
            environment: hosted.env,
            timeout: timeout.unwrap_or(usual.timeout),
            ..usual
        })
    }

    /// A client for the cluster, once that has answered it.
    pub(super) async fn connect(&self, access: &Access) -> Result<Client> {
        let kubeconfig = ForeignKubeconfig::parse(access.for_operator()).map_err(Failure::blame_input);
        let kubeconfig = kubeconfig.context("could not use its kubeconfig")?;
        let check = async {
            let client = kubeconfig.client(self.place.shared.policy).await?;
            answer(Api::<Service>::namespaced(client.clone(), "default").get("kubernetes")).await.map(|_| client)
        };
        within(CHECK_LIMIT, check).await.context("its API server failed the check")
    }

    pub(super) async fn install_addons(&self, inside: &Client) -> Result<()> {
        let (shared, silent) = (self.place.shared, Reporter::silent());
        let version = answer(inside.apiserver_version()).await?.git_version.parse().unwrap_or_default();
        let fetched = shared.sources.fetch(&self.addons, Some(&shared.client), &silent).await?;
        let addons = BootstrapAddons::of(fetched, &version, &silent).await?;
        let lacks_network = matches!(&self.provider, Provider::Hosted { file, .. } if file.spec.network.pod_network == PodNetwork::None);
        let waiting = Waiting { for_health: !lacks_network || addons.brings_pod_network(), timeout: ADDON_WAIT };
        addons.install(inside.clone(), waiting, &silent).await.map(drop)
    }

    /// A `.tar.gz`.
    pub(super) async fn dump(&self) -> Result<Vec<u8>> {
        match &self.provider {
            Provider::Hosted { pod, .. } => pod.dump().await,
            Provider::OnAws(cluster) => cluster.dump().await,
            Provider::External(cluster) => {
                let inside = async {
                    match cluster.progress().await? {
                        Progress::Reachable { access, .. } => self.connect(&access).await,
                        Progress::Waiting(reason) | Progress::Gone(reason) => Err(Failure::new(reason)),
                    }
                };
                cluster.dump(inside.await).await
            }
        }
    }

    /// Takes the next step, and tells what is still there.
    pub(super) async fn delete(&self) -> Result<Option<String>> {
        match &self.provider {
            Provider::Hosted { pod, .. } => Ok((!pod.delete().await?).then(|| "its pod".into())),
            Provider::OnAws(cluster) => cluster.delete().await.map(|()| None),
            Provider::External(cluster) => cluster.delete().await,
        }
    }
}
