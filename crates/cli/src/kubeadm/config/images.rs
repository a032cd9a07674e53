//! `config images`.

use careen_api::KubernetesVersion;
use careen_api::kubeadm::Documents;
use careen_components::Settings;
use careen_core::{Reporter, Result};
use careen_kubeadm::certs::Subject;
use careen_kubeadm::config::{default_cluster, images, pull_images};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::kubeadm::common::{validated, version_on_host};
use crate::kubeadm::files::{ConfigFlag, warn_if_overruled};
use crate::kubeadm::formats::OutputFlags;
use crate::kubeadm::init::set_feature_gates;

#[derive(Subcommand)]
pub(super) enum Action {
    /// Print the images that a control plane needs
    List {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Have the container runtime pull them
    Pull {
        #[command(flatten)]
        choice: Choice,
        /// The container runtime's socket [default: the one that the host has]
        #[arg(long, value_name = "SOCKET")]
        cri_socket: Option<String>,
    },
}

#[derive(Args)]
pub(super) struct Choice {
    #[command(flatten)]
    config: ConfigFlag,
    /// Such as v1.34.3, 1.36 or stable-1.36. No label is looked up [default: that of the host's kubelet]
    #[arg(long, value_name = "VERSION", value_parser = version_on_host)]
    kubernetes_version: Option<KubernetesVersion>,
    /// Where the images are [default: registry.k8s.io]
    #[arg(long, value_name = "REPOSITORY")]
    image_repository: Option<String>,
    /// kubeadm's feature gates, as Name=true,Other=false
    #[arg(long, value_delimiter = ',', value_name = "GATES")]
    feature_gates: Vec<String>,
}

impl Action {
    pub(super) async fn run(self, reporter: &Reporter) -> Result<()> {
        match self {
            Self::List { choice, output } => {
                let format = output.format()?;
                let images = images(&choice.configuration(None, reporter)?.cluster);
                format.print("Images", &[json!({"images": images})], || images.join("\n") + "\n")
            }
            Self::Pull { choice, cri_socket } => {
                let Subject { init, cluster } = choice.configuration(cri_socket, reporter)?;
                let offline = Settings::of_host()?.offline;
                pull_images(&cluster, &init.node_registration.cri_socket, offline, reporter).await
            }
        }
    }
}

impl Choice {
    fn configuration(self, cri_socket: Option<String>, reporter: &Reporter) -> Result<Subject> {
        if let Some(file) = self.config.read(reporter)? {
            warn_if_overruled("--kubernetes-version", self.kubernetes_version.is_some(), reporter);
            warn_if_overruled("--image-repository", self.image_repository.is_some(), reporter);
            warn_if_overruled("--feature-gates", !self.feature_gates.is_empty(), reporter);
            warn_if_overruled("--cri-socket", cri_socket.is_some(), reporter);
            return Ok(file);
        }
        let Subject { mut init, mut cluster } = Subject::default();
        init.node_registration.cri_socket = cri_socket.unwrap_or_default();
        cluster.kubernetes_version = self.kubernetes_version.unwrap_or_else(|| default_cluster().kubernetes_version);
        if let Some(repository) = self.image_repository.filter(|repository| !repository.is_empty()) {
            cluster.image_repository = repository;
        }
        set_feature_gates(&mut cluster, &self.feature_gates)?;
        let documents =
            validated(Documents { init: Some(init), cluster: Some(cluster), ..Documents::default() }, reporter)?;
        Ok(Subject { init: documents.init.unwrap_or_default(), cluster: documents.cluster.unwrap_or_default() })
    }
}
