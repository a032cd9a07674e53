//! The fields of an `Addon`. The comments on them are the descriptions in the JSON schema.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::is_unset;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Addon {
    pub name: String,
    pub spec: AddonSpec,
    /// Its file asks for a dry run, so it is never applied.
    pub plan_only: bool,
}

#[serde_with::apply(_ => #[serde(default, skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AddonSpec {
    #[serde_with(skip_apply)]
    pub source: Source,
    /// For the objects that name none, and a chart's release. It is created if missing. Default: "default".
    pub namespace: Option<String>,
    /// Otherwise seen from the content: Chart.yaml, a kustomization, or plain manifests.
    pub render: Render,
    /// The add-ons that must be installed and healthy first.
    pub depends_on: Vec<String>,
    /// What is deleted too when it leaves the add-on. These are kept by default, because they hold users' data.
    pub also_prune: BTreeSet<Precious>,
    /// Delete an object and create it again when a change touches an immutable field.
    pub recreate: bool,
    /// For the operator: apply it as this account, with no approval. Its author must be allowed to impersonate that.
    pub service_account: Option<ObjectName>,
    /// For the operator: have the approver approve it. Its author must hold the verb install on addons.
    pub auto_approve: bool,
}

impl AddonSpec {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Precious {
    Crds,
    Namespaces,
    Volumes,
}

impl FromStr for Precious {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        serde_json::from_value(text.into()).map_err(|_| "use crds, namespaces or volumes".into())
    }
}

/// Exactly one of path, url, git, oci, helmRepository, configMap, secret and inline.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Source {
    /// A manifest, a tar archive or a folder, relative to this file.
    pub path: Option<PathBuf>,
    /// A manifest or a tar archive, over HTTP or HTTPS.
    pub url: Option<String>,
    pub git: Option<Git>,
    /// A chart or another artifact, as oci://HOST/REPOSITORY:TAG or oci://HOST/REPOSITORY@sha256:DIGEST.
    pub oci: Option<String>,
    pub helm_repository: Option<HelmRepository>,
    /// Each key is a file.
    pub config_map: Option<ObjectName>,
    /// Each key is a file.
    pub secret: Option<ObjectName>,
    /// Manifests, as a string.
    pub inline: Option<String>,
    /// The file or folder to render, within what was fetched.
    pub sub_path: Option<PathBuf>,
    /// Refuses content with any other digest. Written as sha256:DIGEST, as `addon plan` shows it.
    pub digest: Option<String>,
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Git {
    pub url: String,
    /// A branch or a tag. Default: the repository's HEAD.
    #[serde(default, rename = "ref", skip_serializing_if = "is_unset")]
    pub reference: Option<String>,
    /// A full commit ID. With ref, that must still lead to it.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub commit: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HelmRepository {
    /// The folder that holds index.yaml, or an oci:// prefix.
    pub url: String,
    pub chart: String,
    /// A version, or a range such as "~1.2". Default: the newest stable one.
    #[serde(default, skip_serializing_if = "is_unset")]
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, Display, PartialEq, Serialize, Deserialize, JsonSchema)]
#[display("{namespace}/{name}")]
#[serde(deny_unknown_fields)]
pub struct ObjectName {
    pub namespace: String,
    pub name: String,
}

/// Either a Secret, or the other fields. A password without a user name is sent as a bearer token.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Credentials {
    /// With the keys username and password, or token, or .dockerconfigjson; and optionally ca.crt.
    pub secret: Option<ObjectName>,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
    /// The name of an environment variable.
    pub password_env: Option<String>,
    /// The server's certificate authority.
    pub ca_file: Option<PathBuf>,
}

/// At most one of these.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Render {
    pub plain: Option<NoSettings>,
    pub kustomize: Option<NoSettings>,
    pub helm: Option<Helm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Helm {
    /// Default: the add-on's name.
    pub release_name: Option<String>,
    /// Relative to this file. A later one holds over an earlier, and values holds over all.
    pub values_files: Vec<PathBuf>,
    pub values: Value,
    #[serde(skip)]
    pub assignments: Assignments,
}

/// The arguments of Helm's `--set` and its like, which only a command line has. Helm itself reads them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Assignments {
    pub typed: Vec<String>,
    pub strings: Vec<String>,
    pub json: Vec<String>,
    pub files: Vec<String>,
}

/// The one place that a [`Source`] names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Location<'a> {
    Path(&'a PathBuf),
    Url(&'a String),
    Git(&'a Git),
    Oci(&'a String),
    HelmRepository(&'a HelmRepository),
    ConfigMap(&'a ObjectName),
    Secret(&'a ObjectName),
    Inline(&'a String),
}

impl Source {
    pub fn location(&self) -> Result<Location<'_>, String> {
        let all = [
            self.path.as_ref().map(Location::Path),
            self.url.as_ref().map(Location::Url),
            self.git.as_ref().map(Location::Git),
            self.oci.as_ref().map(Location::Oci),
            self.helm_repository.as_ref().map(Location::HelmRepository),
            self.config_map.as_ref().map(Location::ConfigMap),
            self.secret.as_ref().map(Location::Secret),
            self.inline.as_ref().map(Location::Inline),
        ];
        match all.into_iter().flatten().collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            _ => Err("needs exactly one of path, url, git, oci, helmRepository, configMap, secret and inline".into()),
        }
    }
}

/// As `--source` takes it, but without a URL's query, which may hold a token.
impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(f, "{}", path.display()),
            Self::Url(url) | Self::Oci(url) => f.write_str(url.split('?').next().unwrap_or(url)),
            Self::Git(Git { url, reference: None, .. }) => write!(f, "git+{url}"),
            Self::Git(Git { url, reference: Some(reference), .. }) => write!(f, "git+{url}?ref={reference}"),
            Self::HelmRepository(HelmRepository { url, chart, version }) => {
                write!(f, "helm+{}/{chart}", url.trim_end_matches('/'))?;
                version.iter().try_for_each(|version| write!(f, "@{version}"))
            }
            Self::ConfigMap(name) => write!(f, "configmap:{name}"),
            Self::Secret(name) => write!(f, "secret:{name}"),
            Self::Inline(_) => f.write_str("inline"),
        }
    }
}
