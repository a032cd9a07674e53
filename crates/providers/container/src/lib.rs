//! The provider of local clusters where careen cannot make namespaces itself.
//!
//! Each cluster has one privileged container of Docker's or Podman's. A Linux careen runs in it, and makes an ordinary
//! local cluster there, with its state in a volume. The user's careen keeps a copy of the record and the kubeconfig, so
//! contexts, add-ons, runs and pools work as they do for any provider.

mod container;
mod engine;
mod inside;
mod placement;
mod protocol;
mod provider;
mod relay;
mod snapshots;
mod translate;
mod up;

pub use engine::Engine;
pub use placement::{engine_of, is_placed};
pub use provider::ContainerProvider;
pub use snapshots::delete_snapshot;

/// The entry points of the processes that careen starts itself, as `careen internal runner NAME`.
pub mod internal {
    pub use crate::inside::{answer, list_machines, receive, wait_for_stop};
    pub use crate::relay::{inner_end, outer_end};
}
