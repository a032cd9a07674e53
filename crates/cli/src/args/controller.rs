//! The flags of every controller.

use std::path::PathBuf;

use careen_api::kubeadm::Duration;
use clap::Args;

#[derive(Args)]
pub(crate) struct Controller {
    /// A ControllerConfiguration file, which the other flags override
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// How to reach the cluster [default: as for kubectl, or else the pod's own account]
    #[arg(long, value_name = "PATH")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// Work only while holding the lease [default: true]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub(crate) leader_elect: Option<bool>,
    /// The lease's namespace [default: careen-system, but kube-system for the cloud controller]
    #[arg(long, alias = "leader-elect-resource-namespace", value_name = "NAMESPACE")]
    pub(crate) leader_elect_namespace: Option<String>,
    /// How long a silent leader keeps the lease [default: 15s]
    #[arg(long, value_name = "DURATION")]
    pub(crate) leader_elect_lease_duration: Option<Duration>,
    /// How long a leader that cannot renew it goes on working [default: 10s]
    #[arg(long, value_name = "DURATION")]
    pub(crate) leader_elect_renew_deadline: Option<Duration>,
    /// The time between attempts to get or renew it [default: 2s]
    #[arg(long, value_name = "DURATION")]
    pub(crate) leader_elect_retry_period: Option<Duration>,
    /// For /healthz and /readyz; 0 is none [default: 127.0.0.1:10290]
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) health_address: Option<String>,
    /// For /metrics; 0 is none [default: 127.0.0.1:10291]
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) metrics_address: Option<String>,
    /// How many resources of one kind are worked on at once [default: 12]
    #[arg(long, alias = "concurrent-service-syncs", value_name = "N")]
    pub(crate) concurrency: Option<u16>,
}
