//! The command line of `careen addon`.

use std::path::PathBuf;

use careen_api::addon::{ObjectName, Precious};
use careen_api::kubeadm::Duration;
use clap::{Args, Subcommand};

use super::Output;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show what would change, in objects and in permissions
    Plan(Changes),
    /// Show the plan, ask, and carry it out
    Apply {
        #[command(flatten)]
        changes: Changes,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show all that an add-on may do, or print the roles that install, upgrade and remove it
    Permissions {
        #[command(flatten)]
        addons: Addons,
        /// Print roles and bindings for this account
        #[arg(long, value_name = "NAMESPACE/NAME")]
        service_account: Option<ObjectName>,
        #[command(flatten)]
        common: Common,
    },
    /// Show what an Addon resource asks the operator for, and grant it with your own credentials
    Approve(Approve),
    /// List the installed add-ons
    List(Common),
    /// Go back to the stored objects of an earlier revision
    Rollback {
        #[command(flatten)]
        addons: Addons,
        /// The revision, as `list` shows them [default: the last that finished, before this one]
        #[arg(long, value_name = "N")]
        to_revision: Option<u32>,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        common: Common,
    },
    /// Delete an add-on's objects, except its CRDs, namespaces and volume claims
    Remove {
        #[command(flatten)]
        addons: Addons,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub(crate) struct Approve {
    /// The Addon's name; with a file, only this one of its add-ons
    #[arg(required_unless_present = "file")]
    pub(crate) name: Option<String>,
    /// A file of Addon documents, for their names; - is standard input
    #[arg(short, long)]
    pub(crate) file: Option<PathBuf>,
    /// Do not ask
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Do not ask, and grant only the request that was shown with this digest
    #[arg(long, value_name = "sha256:HEX")]
    pub(crate) digest: Option<String>,
    /// Show the request, and grant nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Do not wait for the operator to take the approval up
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// How long to wait for the operator
    #[arg(long, default_value = "1m", value_name = "DURATION")]
    pub(crate) timeout: Duration,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Args)]
pub(crate) struct Changes {
    #[command(flatten)]
    pub(crate) addons: Addons,
    /// Take objects that belong to other add-ons, in place
    #[arg(long)]
    pub(crate) take_ownership: bool,
    /// Show the content of new objects too
    #[arg(long)]
    pub(crate) full: bool,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Args)]
pub(crate) struct Addons {
    /// The add-on's name; with a file, only this one of its add-ons
    #[arg(required_unless_present = "file")]
    pub(crate) name: Option<String>,
    /// A file of Addon documents, or an AddonInstallerConfiguration; - is standard input
    #[arg(short, long, conflicts_with_all = ["source", "namespace", "sub_path", "digest", "values", "set", "set_string", "set_json", "set_file", "depends_on"])]
    pub(crate) file: Option<PathBuf>,
    /// A path, a URL, git+URL[//FOLDER][?ref=REF], oci://HOST/NAME:TAG, helm+URL/CHART[@VERSION],
    /// configmap:NAMESPACE/NAME, secret:NAMESPACE/NAME, or - for standard input
    #[arg(long)]
    pub(crate) source: Option<String>,
    /// For the objects that name none [default: default]
    #[arg(short, long)]
    pub(crate) namespace: Option<String>,
    /// The file or folder to render, within the source
    #[arg(long, value_name = "PATH")]
    pub(crate) sub_path: Option<PathBuf>,
    /// Refuse a source with any other digest
    #[arg(long, value_name = "sha256:HEX")]
    pub(crate) digest: Option<String>,
    /// A file of Helm values; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) values: Vec<PathBuf>,
    /// Helm values in Helm's syntax, such as image.tag=v2,'hosts={a,b}'; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<String>,
    /// As --set, but each value is a string
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set_string: Vec<String>,
    /// As --set, but each value is JSON
    #[arg(long, value_name = "KEY=JSON")]
    pub(crate) set_json: Vec<String>,
    /// As --set, but each value is the content of a file
    #[arg(long, value_name = "KEY=FILE")]
    pub(crate) set_file: Vec<String>,
    /// Add-ons that must be installed first
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(crate) depends_on: Vec<String>,
    /// Delete these too, with the data in them: crds, namespaces, volumes
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    pub(crate) also_prune: Vec<Precious>,
    /// Delete and create an object whose immutable fields change
    #[arg(long)]
    pub(crate) recreate: bool,
}

#[derive(Args)]
pub(crate) struct Consent {
    /// Do not ask
    #[arg(short, long)]
    pub(crate) yes: bool,
    /// Do not wait for health, finalizers, or any hook but those of a removal
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// How long each wait may take, such as 90s or 10m
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    pub(crate) timeout: Duration,
}

#[derive(Args)]
pub(crate) struct Common {
    /// The kubeconfig to use
    #[arg(long, value_name = "PATH")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// A user to impersonate, such as system:serviceaccount:NAMESPACE:NAME
    #[arg(long = "as", value_name = "USER")]
    pub(crate) as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long = "as-group", value_name = "GROUP", requires = "as_user")]
    pub(crate) as_groups: Vec<String>,
    #[command(flatten)]
    pub(crate) output: Output,
}
