//! The `Addon` format, and the manifests that add-ons are made of.

mod installer_configuration;
mod manifest;
mod order;
mod read;
mod resources;
mod shorthand;
mod spec;
mod validate;

pub use self::manifest::{Manifest, is_manifest_name, read_manifest_files, read_manifests};
pub use self::order::in_dependency_order;
pub(crate) use self::read::{is_addon, take_from};
pub use self::read::{json_schema, read_file, read_values};
pub use self::resources::resource_definitions;
pub use self::spec::{
    Addon, AddonSpec, Assignments, Credentials, Git, Helm, HelmRepository, Location, NoSettings, ObjectName, Precious,
    Render, Source,
};
pub use self::validate::validate_name;
