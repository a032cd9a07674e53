//! From an add-on's source to files on this machine.

mod charts;
mod credentials;
mod dependencies;
mod git;
mod oci;
pub(crate) mod tree;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_api::addon::{Addon, Location, ObjectName, Source, is_manifest_name};
use careen_components::remote::{AddressFilter, Url};
use careen_components::{archive, blocking, sha256};
use careen_core::{Context, Failure, Reporter, Result};
use serde_json::Value;
use tempfile::TempDir;

use self::credentials::Access;
pub(crate) use self::dependencies::with_dependencies;
use crate::MAX_BYTES;
use crate::api::Api;
use crate::object::{Address, Fields};

/// What a source may reach. The default suits sources that other people write: it allows none of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FetchPolicy {
    /// This machine's files, its environment, and the logins of its git, Docker and Helm.
    pub local_files: bool,
    /// Behind a proxy, names are the proxy's to resolve and refuse.
    pub loopback: bool,
    pub link_local: bool,
    /// Nothing but loopback, whatever the others allow.
    pub offline: bool,
}

impl FetchPolicy {
    /// For a user who runs careen on their own sources.
    pub const TRUSTED: Self = Self { local_files: true, loopback: true, link_local: true, offline: false };

    pub(crate) fn is_trusted(self) -> bool {
        self.local_files && self.loopback && self.link_local
    }

    /// For git, Helm and kustomize, which fetch by themselves. No server can have port 0.
    pub(crate) fn proxy_variables(self) -> impl Iterator<Item = (String, &'static str)> {
        let (closed, own) = ("http://127.0.0.1:0", "localhost,127.0.0.0/8,127.0.0.1,::1");
        let all = [("http_proxy", closed), ("https_proxy", closed), ("all_proxy", closed), ("no_proxy", own)];
        let wanted = all.into_iter().filter(move |_| self.offline);
        wanted.flat_map(|(name, value)| [(name.to_owned(), value), (name.to_uppercase(), value)])
    }

    pub(crate) fn address_filter(self) -> Option<AddressFilter> {
        match (self.loopback, self.link_local) {
            (true, true) => None,
            (true, false) => Some(|address| !is_link_local(address)),
            (false, true) => Some(|address| !is_this_machine(address)),
            (false, false) => Some(|address| !is_this_machine(address) && !is_link_local(address)),
        }
    }

    pub(crate) fn require_local_files(self, field: &str) -> Result<()> {
        match self.local_files {
            true => Ok(()),
            false => Err(Failure::bad_input(format!("{field} is not allowed here, because it reads this machine"))
                .hint("use a URL, a git repository, a registry, a ConfigMap or a Secret")),
        }
    }
}

impl From<&careen_api::controller::Addons> for FetchPolicy {
    fn from(config: &careen_api::controller::Addons) -> Self {
        Self { loopback: config.allow_loopback, link_local: config.allow_link_local, ..Self::default() }
    }
}

fn is_this_machine(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_loopback() || v4.octets()[0] == 0,
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unspecified(),
    }
}

fn is_link_local(address: IpAddr) -> bool {
    // EC2's metadata service is link-local in all but its IPv6 prefix.
    const EC2_SERVICES: [u16; 2] = [0xfd00, 0xec2];
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_link_local(),
        IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.segments()[..2] == EC2_SERVICES,
    }
}

/// What a renderer is given.
#[derive(Clone)]
pub(crate) struct Files {
    /// The file or folder to render.
    pub root: PathBuf,
    /// The folder of all that was fetched. `None` for the user's own files.
    pub fetched: Option<PathBuf>,
}

impl Files {
    /// A file's name as the user knows it.
    pub(crate) fn name_of(&self, path: &Path) -> String {
        let base = self.fetched.clone().or_else(|| std::env::current_dir().ok());
        base.and_then(|base| path.strip_prefix(base).ok()).unwrap_or(path).display().to_string()
    }
}

/// Gives the files, which are in `scratch` unless they are the user's own, and their digest or commit.
pub(crate) async fn fetch(
    addon: &Addon,
    location: Location<'_>,
    policy: FetchPolicy,
    api: Option<&Api>,
    scratch: &Path,
    reporter: &Reporter,
) -> Result<(Files, Option<String>)> {
    let source = &addon.spec.source;
    let into = fs_err::canonicalize(scratch)?.join("source");
    fs_err::create_dir(&into)?;
    let access = Access::of(source.credentials.as_ref(), policy, api).await?;
    let (files, pin) = match location {
        Location::Path(path) => local(policy, path, source, &into).await?,
        _ => {
            let step = reporter.start(&format!("fetch-{}", addon.name), format!("Fetching {}", addon.name));
            let pin = download(location, &access, api, &into).await?;
            step.finish();
            (select(into, source).await?, Some(pin))
        }
    };
    if let Some((wanted, found)) = source.digest.as_ref().zip(pin.as_ref()).filter(|(wanted, found)| wanted != found) {
        let failure = Failure::new(format!("its digest is {found}, and the add-on is pinned to {wanted}"));
        return Err(failure.hint("if you trust the new content, change the digest"));
    }
    Ok((files, pin))
}

async fn local(policy: FetchPolicy, path: &Path, source: &Source, into: &Path) -> Result<(Files, Option<String>)> {
    policy.require_local_files("source.path")?;
    let path = std::path::absolute(path)?;
    let found = fs_err::metadata(&path).map_err(|error| Failure::from(error).blame_input())?;
    if found.is_dir() {
        let folder = path.clone();
        let pin = match source.digest {
            Some(_) => Some(blocking(move || tree::digest(&folder)).await?),
            None => None,
        };
        return Ok((Files { root: tree::descend(&path, source.sub_path.as_deref())?, fetched: None }, pin));
    }
    let content = tree::read(&path, &mut (MAX_BYTES as u64))?;
    let pin = digest_of(&content);
    // A pipe can be read only once.
    if found.is_file() && !archive::is_archive(&content) {
        return Ok((Files { root: path, fetched: None }, Some(pin)));
    }
    place(vec![(last_part(&path.to_string_lossy()), content)], into).await?;
    Ok((select(into.to_owned(), source).await?, Some(pin)))
}

/// Fills `into`, and gives the digest or commit of what it put there.
async fn download(location: Location<'_>, access: &Access, api: Option<&Api>, into: &Path) -> Result<String> {
    let (name, content) = match location {
        Location::Git(repository) => return git::check_out(repository, access, into).await,
        Location::Oci(reference) => return oci::pull(&oci::Reference::parse(reference)?, access, into).await,
        Location::HelmRepository(chart) => return charts::download(chart, access, into).await,
        Location::ConfigMap(name) => return from_keys(&read_object(api, "ConfigMap", name).await?, into).await,
        Location::Secret(name) => return from_keys(&read_object(api, "Secret", name).await?, into).await,
        Location::Inline(text) => ("inline".to_owned(), text.clone().into_bytes()),
        Location::Path(path) => return Err(Failure::new(format!("{} is not remote", path.display()))),
        Location::Url(url) => {
            let url = parse_url(url)?;
            (last_part(url.path()), access.get(&url, true).await?)
        }
    };
    let pin = digest_of(&content);
    place(vec![(name, content)], into).await.map(|()| pin)
}

async fn read_object(api: Option<&Api>, kind: &str, name: &ObjectName) -> Result<Value> {
    let address = Address::core(kind, Some(&name.namespace), &name.name);
    let no_cluster = || {
        Failure::bad_input(format!("there is no cluster yet to read {} from", address.id))
            .hint("use another source or other credentials, or apply this add-on once the cluster is up")
    };
    api.ok_or_else(no_cluster)?.get(&address).await?.with_context(|| format!("{} does not exist", address.id))
}

async fn from_keys(object: &Value, into: &Path) -> Result<String> {
    let mut files = Vec::new();
    for field in ["data", "binaryData"] {
        for (key, value) in object[field].entries() {
            let is_text = field == "data" && object["kind"] == "ConfigMap";
            files
                .push((key.clone(), if is_text { value.text().into() } else { BASE64_STANDARD.decode(value.text())? }));
        }
    }
    let pin = tree::digest_of_files(&files);
    place(files, into).await.map(|()| pin)
}

/// Unpacks the archives and writes the rest. A name that says nothing of its content is taken for a manifest's.
async fn place(files: Vec<(String, Vec<u8>)>, into: &Path) -> Result<()> {
    let (into, is_alone) = (into.to_owned(), files.len() == 1);
    blocking(move || {
        let mut room = MAX_BYTES as u64;
        for (name, content) in files {
            let mut name = PathBuf::from(name);
            if archive::is_archive(&content) {
                archive::unpack(&content, &into, &mut room)
                    .with_context(|| format!("could not unpack {}", name.display()))?;
                continue;
            }
            if name.extension().is_none() || (is_alone && !is_manifest_name(&name)) {
                name.add_extension("yaml");
            }
            archive::write_file(&into, &name, &content)?;
        }
        Ok(())
    })
    .await
}

async fn select(fetched: PathBuf, source: &Source) -> Result<Files> {
    let sub_path = source.sub_path.clone();
    blocking(move || {
        let root = tree::within_archive(&fetched, sub_path.as_deref())?;
        tree::confine_links(&fetched, &root)?;
        Ok(Files { root, fetched: Some(fetched) })
    })
    .await
}

/// Sources and values may hold secrets.
pub(crate) fn private_folder() -> Result<TempDir> {
    let mode = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("careen-addon-")
        .permissions(mode)
        .tempdir()
        .context("could not make a temporary folder")
}

fn last_part(path: &str) -> String {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or("index").trim_start_matches('.').to_owned()
}

fn digest_of(content: &[u8]) -> String {
    format!("sha256:{}", sha256(content))
}

fn parse_url(text: &str) -> Result<Url> {
    Url::parse(text).map_err(|error| Failure::bad_input(format!("{text:?} is not a URL: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_this_machine_and_its_link_is_local() {
        let allowed = |loopback, link_local| {
            let filter = FetchPolicy { loopback, link_local, ..FetchPolicy::default() }.address_filter().unwrap();
            let own = ["127.8.0.1", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"];
            let (link, other) = (["169.254.1.1", "fe80::1", "fd00:ec2::1"], ["10.0.0.1", "192.0.2.1", "2001:db8::1"]);
            [&own[..], &link, &other]
                .map(|addresses| addresses.iter().filter(|text| filter(text.parse().unwrap())).count())
        };
        assert_eq!(
            [allowed(false, false), allowed(true, false), allowed(false, true)],
            [[0, 0, 3], [5, 0, 3], [0, 3, 3]]
        );
    }
}
