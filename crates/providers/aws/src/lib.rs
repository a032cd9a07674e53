//! Clusters on EC2. `docs/aws-clusters.md` has what they consist of.
//!
//! ```text
//! file + state ─▶ design ─┬▶ plan ─▶ infrastructure, groups ─▶ nodes
//! account ─▶ observe ─────┘  (pure)
//! ```

mod addons;
mod architecture;
mod assets;
mod attestation;
mod backups;
mod bill;
mod checks;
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
mod provider;
mod remote;
mod restore;
mod retirement;
mod rotation;
mod session;
mod site;
mod ssm;
mod state;
mod store;
mod volume;

pub use self::attestation::{Ec2Records, InstanceProver};
pub use self::provider::{AwsProvider, admit};
pub use self::volume::attach_volume;
