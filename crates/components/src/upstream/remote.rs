//! Files and OCI artifacts from addresses that a user gives.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use careen_core::{Context, Failure, Result};
pub use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, Client, RequestBuilder, redirect};

use super::error::Outcome;
pub use super::http::NOT_TLS;
use super::http::{self, Document, LARGEST_DOCUMENT};
use super::repository::Repository;
use crate::digest;
use crate::oci::Manifest;

const MOST_REDIRECTS: usize = 10;
/// For all the pages of a list of tags. Even a short page has a cost, so that their number is bounded too.
const LARGEST_TAG_LIST: usize = 8 << 20;
const LEAST_PAGE_COST: usize = 1 << 10;
const TITLE: &str = "org.opencontainers.image.title";

/// Says whether an address may be dialled.
pub type AddressFilter = fn(IpAddr) -> bool;

/// Where requests may go. It holds for every redirect and token service too.
#[derive(Clone, Copy, Default)]
pub struct AddressPolicy {
    pub filter: Option<AddressFilter>,
    /// Only this machine's loopback, with no proxy and no name server asked.
    pub offline: bool,
}

impl AddressPolicy {
    /// A host that is written as an address never reaches the resolver.
    pub(super) fn check(self, url: &Url) -> Result<()> {
        let host = url.host_str().unwrap_or_default();
        if self.offline {
            require_loopback(host)?;
        }
        match (host.trim_matches(['[', ']']).parse().ok(), self.filter) {
            (Some(address), Some(is_allowed)) if !is_allowed(address) => Err(refused(address)),
            _ => Ok(()),
        }
    }
}

/// For what is fetched while `CAREEN_OFFLINE` is set.
pub fn require_loopback(host: &str) -> Result<()> {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    if host == "localhost" || address.is_ok_and(|address| address.to_canonical().is_loopback()) {
        return Ok(());
    }
    Err(Failure::bad_input(format!("CAREEN_OFFLINE is set, and {host} is not this machine's loopback"))
        .hint("unset it, or use a copy of the source on this machine"))
}

/// Not `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    /// Without one, the password is a bearer token.
    pub username: Option<String>,
    pub password: String,
}

impl Login {
    /// The user name by which Docker marks a password as an identity token, which a registry exchanges for others.
    pub const IDENTITY_TOKEN: &str = "<token>";

    pub(super) fn identity_token(&self) -> Option<&str> {
        (self.username.as_deref() == Some(Self::IDENTITY_TOKEN)).then_some(&self.password)
    }
}

pub(super) fn authorized(request: RequestBuilder, login: Option<&Login>) -> RequestBuilder {
    match login {
        Some(Login { username: Some(username), password }) => request.basic_auth(username, Some(password)),
        Some(Login { username: None, password }) => request.bearer_auth(password),
        None => request,
    }
}

pub struct Artifact {
    /// Of the manifest, as `sha256:HEX`.
    pub digest: String,
    pub layers: Vec<Layer>,
}

pub struct Layer {
    pub media_type: String,
    /// The name of the file that was pushed, if it is known.
    pub title: Option<String>,
    pub content: Vec<u8>,
}

pub struct Remote {
    client: Client,
    addresses: AddressPolicy,
    /// In bytes, for a file or for all of an artifact's layers.
    limit: usize,
}

impl Remote {
    /// `authority` is a PEM bundle, trusted besides the system's.
    pub fn new(authority: Option<&[u8]>, addresses: AddressPolicy, limit: usize) -> Result<Self> {
        let mut builder = http::builder();
        if let Some(pem) = authority {
            builder = builder.tls_certs_merge(Certificate::from_pem_bundle(pem).context("the CA is not valid PEM")?);
        }
        if addresses.offline {
            builder = builder.no_proxy();
        }
        if let Some(filter) = addresses.filter {
            builder = builder.dns_resolver(Arc::new(FilteredNames(filter)));
        }
        let follow = move |attempt: redirect::Attempt<'_>| {
            let was_secure = attempt.previous().iter().any(|url| url.scheme() == "https");
            match addresses.check(attempt.url()) {
                Err(refusal) => attempt.error(refusal.to_string()),
                Ok(()) if was_secure && attempt.url().scheme() != "https" => {
                    attempt.error("it leads from HTTPS to HTTP")
                }
                Ok(()) if attempt.previous().len() > MOST_REDIRECTS => attempt.error("too many redirects"),
                Ok(()) => attempt.follow(),
            }
        };
        let client = builder.redirect(redirect::Policy::custom(follow)).build().context("could not set up TLS")?;
        Ok(Self { client, addresses, limit })
    }

    /// The login is not sent on when a redirect leads to another host.
    pub async fn get(&self, url: &Url, login: Option<&Login>) -> Result<Vec<u8>> {
        self.addresses.check(url)?;
        let request = authorized(self.client.get(url.clone()), login);
        Ok(required(http::get(request, self.limit).await)?.body)
    }

    /// `repository` is `SCHEME://HOST/v2/NAME`, and `version` a tag or a digest.
    pub async fn pull(&self, repository: &Url, version: &str, login: Option<&Login>) -> Result<Artifact> {
        let mut repository = self.repository(repository, login)?;
        let answer = required(repository.get(&format!("manifests/{version}"), LARGEST_DOCUMENT).await)?;
        let digest = format!("sha256:{}", digest::of_bytes(&answer.body));
        if version.starts_with("sha256:") && digest != version {
            return Err(Failure::new(format!("the registry answered with {digest} when asked for {version}")));
        }
        let manifest: Manifest = answer.json()?;
        let (mut layers, mut room) = (Vec::new(), self.limit);
        for layer in manifest.layers {
            let sha256 = layer.sha256()?;
            let content = required(repository.get(&format!("blobs/{}", layer.digest), room).await)?.body;
            http::check_digest(&digest::of_bytes(&content), sha256)?;
            room -= content.len();
            layers.push(Layer { title: layer.annotations.get(TITLE).cloned(), media_type: layer.media_type, content });
        }
        Ok(Artifact { digest, layers })
    }

    pub async fn tags(&self, repository: &Url, login: Option<&Login>) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let mut repository = self.repository(repository, login)?;
        let (mut tags, mut path) = (Vec::new(), "tags/list".to_owned());
        let (mut seen, mut room) = (HashSet::new(), LARGEST_TAG_LIST);
        loop {
            let answer = required(repository.get(&path, LARGEST_DOCUMENT).await)?;
            let left = room.checked_sub(answer.body.len().max(LEAST_PAGE_COST));
            room = left.with_context(|| format!("{} lists too many tags", answer.url))?;
            let page: Page = answer.json()?;
            let new: Vec<_> = page.tags.into_iter().flatten().filter(|tag| seen.insert(tag.clone())).collect();
            let next =
                new.last().filter(|_| answer.headers.contains_key("link")).map(|last| format!("tags/list?last={last}"));
            tags.extend(new);
            match next {
                Some(next) => path = next,
                None => return Ok(tags),
            }
        }
    }

    fn repository<'a>(&'a self, url: &Url, login: Option<&'a Login>) -> Result<Repository<'a>> {
        self.addresses.check(url)?;
        Ok(Repository { login, addresses: self.addresses, ..Repository::new(&self.client, url.to_string()) })
    }
}

/// There is no other source to fall back on.
fn required(answer: Outcome<Document>) -> Result<Document> {
    answer.and_then(Document::successful).map_err(|error| error.failure().clone())
}

fn refused(address: IpAddr) -> Failure {
    Failure::bad_input(format!("sources may not be fetched from the address {address}"))
}

/// All the addresses of a host, unless one of them is refused.
pub async fn allowed_addresses(host: &str, is_allowed: AddressFilter) -> Result<Vec<SocketAddr>> {
    let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await;
    let found: Vec<_> = found.with_context(|| format!("could not look up {host}"))?.collect();
    match found.iter().find(|address| !is_allowed(address.ip())) {
        Some(address) => Err(refused(address.ip())),
        None => Ok(found),
    }
}

/// Checks the very addresses that are dialled, so a name cannot change its answer in between.
struct FilteredNames(AddressFilter);

impl Resolve for FilteredNames {
    fn resolve(&self, name: Name) -> Resolving {
        let filter = self.0;
        Box::pin(async move {
            let found = allowed_addresses(name.as_str(), filter).await.map_err(|failure| failure.to_string())?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}
