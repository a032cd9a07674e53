//! `careen operator`.

use careen_api::addon::ObjectName;
use careen_api::kubeadm::Duration;
use clap::{Args, Subcommand};

use super::controller::Controller;
use super::{OWN_IMAGE, Output};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Operator {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    /// Run the approver instead, which must be cluster-admin
    #[arg(long)]
    pub(crate) approver: bool,
    /// Run the controllers for test clusters instead, in the namespaces that --config names
    #[arg(long, conflicts_with = "approver")]
    pub(crate) test_clusters: bool,
    #[command(flatten)]
    pub(crate) controller: Settings,
    #[command(flatten)]
    pub(crate) aws: super::aws::ClientFlags,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print the objects that install the operator, for `kubectl apply -f -`
    Manifests(Manifests),
}

#[derive(Args)]
pub(crate) struct Manifests {
    /// careen's image, made by `careen image build`
    #[arg(long, default_value = OWN_IMAGE)]
    pub(crate) image: String,
    /// Where nodes reach the API server without a Service [default: asked of the cluster]
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) api_server: Option<String>,
    /// How many to run. Each needs a node of its own
    #[arg(long, default_value_t = 1, value_name = "N")]
    pub(crate) replicas: u16,
    /// Also install the approver, which is cluster-admin
    #[arg(long)]
    pub(crate) approver: bool,
    /// Let AddonSets in this namespace read its kubeconfigs; may be repeated
    #[arg(long = "set-namespace", value_name = "NAMESPACE")]
    pub(crate) set_namespaces: Vec<String>,
    /// Let the operator act as this account for add-ons that name it; may be repeated
    #[arg(long = "service-account", value_name = "NAMESPACE/NAME")]
    pub(crate) service_accounts: Vec<ObjectName>,
    /// Also install the controllers for test clusters, with rights in this namespace; may be repeated
    #[arg(long, value_name = "NAMESPACE")]
    pub(crate) test_clusters: Vec<String>,
    /// As --test-clusters, and let clusters there run as privileged pods; may be repeated
    #[arg(long, value_name = "NAMESPACE")]
    pub(crate) hosted_clusters: Vec<String>,
    #[command(flatten)]
    pub(crate) controller: Settings,
    #[command(flatten)]
    pub(crate) output: Output,
}

#[derive(Args)]
pub(crate) struct Settings {
    #[command(flatten)]
    pub(crate) common: Controller,
    /// How often sources are read again and drift is repaired [default: 2m]
    #[arg(long, value_name = "DURATION")]
    pub(crate) resync_period: Option<Duration>,
    /// Let sources and target clusters be on the operator's own machine
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub(crate) allow_loopback: Option<bool>,
    /// Let them be at link-local addresses, such as a cloud's metadata service
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub(crate) allow_link_local: Option<bool>,
}
