//! Gets, checks and caches the programs and images that a cluster runs.
//!
//! [`Cache::ensure`] is the way in. Every source fills a staging folder with the same layout, which
//! is then described in a manifest and renamed into place.

mod arch;
pub mod archive;
mod base_system;
mod bundle;
mod cache;
mod case;
mod digest;
mod elf;
mod file_tree;
mod gzip;
mod hosting;
pub mod image_archive;
mod image_tags;
mod manifest;
mod oci;
mod own_image;
mod packages;
mod program;
mod progress;
mod runner_image;
mod set;
mod settings;
mod staging;
mod unpack;
mod upstream;

pub use cache::Cache;
pub use digest::{of_bytes as sha256, of_file as sha256_of_file};
pub use hosting::SINGLE_USE_MARKER;
pub use image_tags::Image;
pub use manifest::Source;
pub use own_image::{CA_BUNDLE, build_own_image, trusted_authorities};
pub use packages::tool::{output_of, run as run_program};
pub use program::Program;
pub use runner_image::{CAREEN_IN_IMAGE, RUNNER_REPOSITORY};
pub use set::ComponentSet;
pub use settings::Settings;
pub use upstream::remote;

/// Keeps disk and processor work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> careen_core::Result<T> + Send + 'static,
) -> careen_core::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
