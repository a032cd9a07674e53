//! The phases of `join` that only a control plane runs.

use careen_api::kubeadm::JoinControlPlane;
use careen_api::{Gate, Release};
use careen_core::{Failure, Reporter, Result};
use careen_kube::RetryingClient;
use jiff::Timestamp;

use super::Join;
use super::membership::Membership;
use super::phases::ControlPlaneTask;
use crate::layout::{Component, KUBERNETES, MANIFESTS};
use crate::plan::certificates::{Issuer, KeyPair};
use crate::plan::kubeconfigs::{self, ClusterAccess, User};
use crate::plan::{Keys, bootstrap, manifests, shared_certificates};
use crate::settings::{self, ControlPlane};
use crate::{dry_run, health, owned_paths, registration};

const CONTROL_PLANE_USERS: [User; 3] = [User::Admin, User::ControllerManager, User::Scheduler];

impl Join {
    pub(super) async fn perform_on_control_plane(
        &self,
        task: ControlPlaneTask,
        settings: &JoinControlPlane,
        step: &Reporter,
    ) -> Result<()> {
        let (cluster, disk) = (self.cluster(step).await?, &self.disk);
        let plane = self.plane(cluster, settings)?;
        if !matches!(task, ControlPlaneTask::CheckEtcd | ControlPlaneTask::Mark | ControlPlaneTask::Wait) {
            self.recorder.claim(owned_paths::control_plane(plane))?;
        }
        match task {
            ControlPlaneTask::DownloadCertificates if settings.certificate_key.is_empty() => {}
            ControlPlaneTask::DownloadCertificates => {
                self.download_certificates(plane, &cluster.client, &settings.certificate_key, step).await?;
            }
            ControlPlaneTask::Certificates => self.make_certificates(plane, &cluster.access, step).await?,
            ControlPlaneTask::Kubeconfigs => {
                step.detail("[kubeconfig] Generating kubeconfig files");
                step.detail(format!("[kubeconfig] Using kubeconfig folder {KUBERNETES:?}"));
                for user in CONTROL_PLANE_USERS {
                    disk.apply(kubeconfigs::for_user(self.issuer(plane).await, user)?, step)?;
                }
            }
            ControlPlaneTask::Manifests => {
                step.detail(format!("[control-plane] Using manifest folder {MANIFESTS:?}"));
                for component in Component::KUBERNETES {
                    disk.apply(manifests::for_component(plane, component, disk)?, step)?;
                    self.recorder.remember_patches(&self.node, component.patch_target())?;
                }
            }
            ControlPlaneTask::CheckEtcd if plane.cluster.etcd.local.is_none() => {
                step.detail("[check-etcd] Skipping etcd check in external mode");
            }
            ControlPlaneTask::CheckEtcd => {
                step.detail("[check-etcd] Checking that the etcd cluster is healthy");
                self.membership(plane).await?.check(plane, disk).await?;
            }
            ControlPlaneTask::JoinEtcd { early } => {
                let is_due = early == Gate::KubeletLocalMode.is_on(plane.cluster) || self.options.only_phase.is_some();
                match plane.cluster.etcd.local.as_ref().filter(|_| is_due) {
                    Some(_) if self.is_dry_run() => self.membership(plane).await?.dry_run(plane, disk, step).await?,
                    Some(local) => {
                        self.recorder.claim_etcd(&local.data_dir)?;
                        self.membership(plane).await?.join(plane, disk, self.crash_watch()?, step).await?;
                        self.recorder.remember_patches(&self.node, Component::Etcd.patch_target())?;
                    }
                    None => {}
                }
            }
            ControlPlaneTask::Mark if self.is_dry_run() => step.detail(dry_run::WOULD_MARK),
            ControlPlaneTask::Wait if self.is_dry_run() => step.detail(dry_run::WOULD_WAIT),
            ControlPlaneTask::Mark => {
                let client = self.client_of(User::Admin).await?;
                // An older kubeadm made none, and this node's API server has no other way to the kubelets.
                if Release::binds_kubelet_client(&plane.cluster.kubernetes_version) {
                    client.apply(&bootstrap::kubelet_client_binding()).await?;
                }
                registration::mark_control_plane(&self.node, &client, step).await?;
            }
            ControlPlaneTask::Wait => {
                self.crash_watch()?.guard(health::wait_for_control_plane(plane, disk, step)).await?
            }
        }
        Ok(())
    }

    async fn download_certificates(
        &self,
        plane: ControlPlane<'_>,
        client: &RetryingClient,
        key: &str,
        step: &Reporter,
    ) -> Result<()> {
        step.detail(
            r#"[download-certs] Downloading the certificates in Secret "kubeadm-certs" in the "kube-system" Namespace"#,
        );
        let secret =
            client.get(&format!("/api/v1/namespaces/kube-system/secrets/{}", shared_certificates::SECRET)).await;
        let hint = "it lasts two hours: run `init phase upload-certs --upload-certs` on a control plane";
        let secret = secret.map_err(|failure| failure.hint(hint))?;
        self.disk.apply(shared_certificates::download(plane, &self.disk, &key.parse()?, &secret)?, step)
    }

    async fn make_certificates(&self, plane: ControlPlane<'_>, access: &ClusterAccess, step: &Reporter) -> Result<()> {
        let pairs: Vec<_> = KeyPair::ALL.into_iter().filter(|pair| pair.is_used(plane.cluster)).collect();
        // A new CA or signing key here would split the cluster in two.
        let mut shared = pairs.iter().filter(|pair| !matches!(pair, KeyPair::Leaf(_))).map(|&pair| match pair {
            KeyPair::ServiceAccounts => pair.key_path(plane.cluster),
            _ => pair.public_path(plane.cluster),
        });
        if let Some(missing) = shared.find(|path| !self.disk.exists(path)) {
            let problem = format!("{} is missing, and all control planes must share it", missing.display());
            return Err(Failure::new(problem).hint("pass --certificate-key, or copy the CAs and the sa key pair here"));
        }
        kubeconfigs::require_own_cluster(&plane.pki("ca.crt"), &access.authority, &self.disk)?;
        step.detail(format!("[certs] Using certificateDir folder {:?}", plane.cluster.certificates_dir));
        let issuer = self.issuer(plane).await;
        for &pair in pairs.iter().filter(|pair| matches!(pair, KeyPair::Leaf(_))) {
            self.disk.apply(issuer.key_pair(pair)?, step)?;
        }
        step.detail(format!("[certs] Valid certificates and keys now exist in {:?}", plane.cluster.certificates_dir));
        self.disk.apply(issuer.key_pair(KeyPair::ServiceAccounts)?, step)
    }

    async fn issuer<'a>(&'a self, plane: ControlPlane<'a>) -> Issuer<'a> {
        let prepare = async || {
            let pairs = KeyPair::ALL.iter().filter(|pair| pair.needs_key(plane.cluster, &self.disk));
            let users = CONTROL_PLANE_USERS.iter().filter(|user| !self.disk.exists(&user.kubeconfig()));
            Keys::prepare(settings::key_algorithm(plane.cluster), pairs.count() + users.count())
        };
        Issuer { plane, disk: &self.disk, keys: self.keys.get_or_init(prepare).await, now: Timestamp::now() }
    }

    async fn membership(&self, plane: ControlPlane<'_>) -> Result<&Membership> {
        let program = &self.options.program;
        let find = async || Membership::find(plane, &self.client_of(User::Admin).await?, &self.disk, program).await;
        self.membership.get_or_try_init(find).await
    }
}
