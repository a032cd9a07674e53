//! The default storage class: each claim gets a folder on the node that its pod was scheduled to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_core::{Context, Failure, Result};
use careen_kube::{FIELD_MANAGER, manifest, unless_status};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};

use super::balancer::Balancer;
use super::mirror::warn;
use super::server::Nodes;
use crate::paths::Paths;
use crate::system::{remove_tree, set_mode};

/// kind's name for it, which charts and test suites have come to expect.
const CLASS: &str = "standard";
const PROVISIONER: &str = "careen.dev/local";
const VOLUMES: &str = "/var/lib/careen/volumes";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const NODE_ANNOTATION: &str = "careen.dev/node";
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(crate) async fn install_storage_class(client: &Client) -> Result<()> {
    let class: StorageClass = manifest!("storage-class.yaml", name = CLASS, provisioner = PROVISIONER)?;
    let classes = Api::<StorageClass>::all(client.clone());
    classes
        .patch(CLASS, &PatchParams::apply(FIELD_MANAGER), &Patch::Apply(class))
        .await
        .context("could not create the storage class")?;
    Ok(())
}

/// Runs for good. After any failure it lists everything again, which retries what is unfinished.
pub(super) async fn provision(paths: Paths, balancer: Balancer, nodes: Nodes) {
    while let Some(client) = balancer.client().await {
        let provisioner = Provisioner { paths: &paths, client, nodes: &nodes };
        let (trouble, mut troubles) = tokio::sync::mpsc::channel(1);
        let note = |outcome: Result<()>| outcome.or_else(|_| trouble.try_send(()).or(Ok(())));
        let all = watcher::Config::default;
        let claims = watcher(Api::all(provisioner.client.clone()), all()).applied_objects();
        let volumes = watcher(Api::all(provisioner.client.clone()), all()).applied_objects();
        // One bad claim must not hold up the others, so the watches go on during the pause.
        let retry_is_due = async {
            troubles.recv().await;
            tokio::time::sleep(LONGEST_PAUSE).await;
        };
        tokio::select! {
            _ = claims.try_for_each(async |claim| note(provisioner.serve(&claim).await)) => {}
            _ = volumes.try_for_each(async |volume| note(provisioner.reclaim(&volume).await)) => {}
            () = retry_is_due => {}
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(250..750))).await;
    }
}

struct Provisioner<'a> {
    paths: &'a Paths,
    client: Client,
    nodes: &'a Nodes,
}

impl Provisioner<'_> {
    async fn serve(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let ours =
            claim.annotations().get("volume.kubernetes.io/storage-provisioner").is_some_and(|name| name == PROVISIONER);
        let unbound =
            claim.spec.as_ref().is_some_and(|spec| spec.volume_name.as_deref().unwrap_or_default().is_empty());
        if !ours || !unbound || claim.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        let outcome = self.create_volume(claim).await;
        if let Err(failure) = &outcome {
            warn(&self.client, claim, "ProvisioningFailed", &failure.to_string()).await?;
        }
        outcome
            .or_else(|failure| if failure.kind == careen_core::FailureKind::BadInput { Ok(()) } else { Err(failure) })
    }

    async fn create_volume(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let spec = claim.spec.clone().unwrap_or_default();
        if spec.volume_mode.as_deref() == Some("Block") || spec.data_source_ref.is_some() || spec.selector.is_some() {
            return Err(Failure::bad_input(
                "this class makes empty folders: no block volumes, data sources or selectors",
            ));
        }
        let class =
            Api::<StorageClass>::all(self.client.clone()).get(&spec.storage_class_name.unwrap_or_default()).await?;
        let node = match claim.annotations().get("volume.kubernetes.io/selected-node") {
            Some(node) => node.clone(),
            None if class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") => return Ok(()),
            None => self.nodes.borrow().keys().next_back().cloned().context("no node is running")?,
        };
        let name = format!("pvc-{}", claim.uid().unwrap_or_default());
        let folder = self.folder(&node, &name)?;
        fs_err::create_dir_all(&folder)?;
        set_mode(&folder, 0o777)?;
        let volume = manifest!(
            "volume.yaml",
            name = name,
            node = node,
            annotations = BTreeMap::from([(PROVISIONED_BY, PROVISIONER), (NODE_ANNOTATION, &node)]),
            class = class.name_any(),
            policy = class.reclaim_policy,
            claim = claim.object_ref(&()),
            modes = spec.access_modes,
            capacity = spec.resources.and_then(|resources| resources.requests),
            path = Path::new(VOLUMES).join(&name),
        )?;
        let volumes = Api::<PersistentVolume>::all(self.client.clone());
        Ok(unless_status(409, volumes.create(&PostParams::default(), &volume).await)?)
    }

    async fn reclaim(&self, volume: &PersistentVolume) -> Result<()> {
        let ours = volume.annotations().get(PROVISIONED_BY).is_some_and(|name| name == PROVISIONER);
        let released = volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released"));
        let doomed =
            volume.spec.as_ref().is_some_and(|spec| spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"));
        let Some(node) = volume.annotations().get(NODE_ANNOTATION).filter(|_| ours && released && doomed) else {
            return Ok(());
        };
        if self.paths.disk(node).exists() {
            let folder = self.folder(node, &volume.name_any())?;
            tokio::task::spawn_blocking(move || remove_tree(&folder)).await??;
        }
        let volumes = Api::<PersistentVolume>::all(self.client.clone());
        Ok(unless_status(404, volumes.delete(&volume.name_any(), &DeleteParams::default()).await)?)
    }

    fn folder(&self, node: &str, volume: &str) -> Result<PathBuf> {
        let nodes = self.nodes.borrow();
        Ok(nodes.get(node).with_context(|| format!("the node {node} is not running"))?.path(VOLUMES).join(volume))
    }
}
