//! The service accounts that the controller manager would create for its controllers.
//!
//! It starts none of them until it has made all the accounts, with three rate-limited calls each. That is about four
//! seconds of a new cluster's start, which finding them ready saves.

use careen_api::kubeadm::ClusterConfiguration;
use serde_json::Value;

use super::objects::service_account;
use crate::settings::argument;

const ALWAYS: &[&str] = &[
    "attachdetach-controller",
    "bootstrap-signer",
    "certificate-controller",
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "daemon-set-controller",
    "deployment-controller",
    "disruption-controller",
    "endpoint-controller",
    "endpointslice-controller",
    "endpointslicemirroring-controller",
    "ephemeral-volume-controller",
    "expand-controller",
    "generic-garbage-collector",
    "horizontal-pod-autoscaler",
    "job-controller",
    "legacy-service-account-token-cleaner",
    "namespace-controller",
    "node-controller",
    "persistent-volume-binder",
    "pod-garbage-collector",
    "pv-protection-controller",
    "pvc-protection-controller",
    "replicaset-controller",
    "replication-controller",
    "resourcequota-controller",
    "root-ca-cert-publisher",
    "service-account-controller",
    "service-cidrs-controller",
    "statefulset-controller",
    "token-cleaner",
    "ttl-after-finished-controller",
    "ttl-controller",
    "validatingadmissionpolicy-status-controller",
];

/// Empty where flags change which accounts there are.
pub(crate) fn objects(cluster: &ClusterConfiguration) -> Vec<Value> {
    let flag = |name| argument(&cluster.controller_manager.extra_args, name);
    if flag("controllers").is_some() || flag("use-service-account-credentials").is_some_and(|value| value != "true") {
        return Vec::new();
    }
    ALWAYS.iter().chain(cluster.release().later_controllers).map(|name| service_account(name)).collect()
}
