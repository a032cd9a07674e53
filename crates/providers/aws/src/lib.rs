//! Clusters on EC2 and on EKS. `docs/guides/aws.md` has what they consist of.
//!
//! ```text
//! file + state ─▶ design ─┬▶ plan ─▶ infrastructure, groups or eks ─▶ nodes
//! account ─▶ observe ─────┘  (pure)
//! ```

mod addons;
mod architecture;
mod assets;
mod attestation;
mod autoscaler;
mod backups;
mod bill;
mod checks;
mod design;
mod down;
mod ecr;
mod eks;
mod etcd;
mod firewalls;
mod groups;
mod infrastructure;
mod issuer;
mod keys;
mod launch;
mod nodes;
mod observe;
mod plan;
mod pod_identity;
mod provider;
mod remote;
mod restore;
mod retirement;
mod roles;
mod rotation;
mod session;
mod site;
mod small_tar;
mod ssm;
mod state;
mod store;
mod volume;

pub use self::attestation::{Ec2Records, InstanceProver};
pub use self::autoscaler::autoscaler;
pub use self::checks::{Finding, Verdict, check};
pub use self::ecr::{ecr_credentials, offer_ecr_to_kubelet};
pub use self::eks::eks_credential;
pub use self::pod_identity::start_pod_identity_webhook;
pub use self::provider::{AwsProvider, admit};
pub use self::volume::attach_volume;
