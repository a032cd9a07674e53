//! Pulls one platform of an image, by the OCI distribution protocol.

use std::path::PathBuf;

use careen_runtime::{Context, Failure, Reporter, Result};
use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::Deserialize;

use super::error::Outcome;
use super::error::UpstreamError::Fatal;
use super::http::{self, Document};
use super::layers;
use super::remote::{AddressFilter, Login, check_literal, signed};
use crate::arch::Arch;
use crate::image_tags::{KUBE_PROXY, REGISTRY, short_name};
use crate::oci::{self, ArchiveWriter, Descriptor};
use crate::progress::Progress;
use crate::staging::Staging;
use crate::{Image, blocking, digest};

const MANIFEST_TYPES: [&str; 4] = [
    oci::INDEX_TYPE,
    oci::MANIFEST_TYPE,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

/// An index, which has `manifests`, or an image's manifest, which has the rest.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Manifest {
    media_type: Option<String>,
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    #[serde(default)]
    pub layers: Vec<Descriptor>,
}

/// An image whose content is known but not yet downloaded.
#[derive(Clone)]
pub(super) struct Resolved {
    image: Image,
    manifest: Vec<u8>,
    manifest_type: String,
    config: Descriptor,
    layers: Vec<Descriptor>,
}

impl Resolved {
    pub(super) fn reference(&self) -> &str {
        &self.image.reference
    }

    pub(super) fn sha256(&self) -> String {
        digest::of_bytes(&self.manifest)
    }

    fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        std::iter::once(&self.config).chain(&self.layers)
    }

    fn store(&self, downloads: PathBuf, set: PathBuf) -> Result<()> {
        let mut archive = ArchiveWriter::create(&set.join(&self.image.archive))?;
        for blob in self.blobs() {
            let file = fs_err::File::open(downloads.join(blob.sha256()?))?;
            if file.metadata()?.len() != blob.size {
                return Err(Failure::new(format!("its manifest gives the wrong size for {}", blob.digest)));
            }
            archive.add_blob(blob, file)?;
        }
        archive.finish(&self.image.reference, &self.manifest_type, &self.manifest)?;
        if self.image.repository_and_tag().0 == KUBE_PROXY {
            let files: Result<Vec<_>> = self.layers.iter().map(|layer| Ok(downloads.join(layer.sha256()?))).collect();
            layers::unpack_firewall_tools(&files?, &set.join("iptables"))?;
        }
        Ok(fs_err::remove_dir_all(downloads)?)
    }
}

pub(super) struct Registry {
    client: Client,
    /// What goes before a repository's name.
    prefix: String,
    arch: Arch,
}

impl Registry {
    pub(super) fn new(client: Client, mirror: Option<Url>, arch: Arch) -> Self {
        let prefix = mirror.map_or(format!("https://{REGISTRY}/v2"), |mut url| {
            url.set_path(&format!("/v2{}", url.path().trim_end_matches('/')));
            url.into()
        });
        Self { client, prefix, arch }
    }

    pub(super) async fn resolve(&self, image: &Image) -> Outcome<Resolved> {
        let (repository, tag) = image.repository_and_tag();
        let mut repository = self.repository(repository);
        let (mut document, mut manifest) = repository.manifest(tag, &image.reference).await?;
        if let Some(choices) = &manifest.manifests {
            let is_ours = |platform: &oci::Platform| platform.os == "linux" && platform.architecture == self.arch.name;
            let choice = choices.iter().find(|choice| choice.platform.as_ref().is_some_and(is_ours));
            let choice =
                choice.with_context(|| format!("{} has no build for linux/{}", image.reference, self.arch.name))?;
            let sha256 = choice.sha256()?.to_owned();
            (document, manifest) = repository.manifest(&format!("sha256:{sha256}"), &image.reference).await?;
            http::check_digest(&digest::of_bytes(&document.body), &sha256).context(&document.url)?;
        }
        let served_as = document.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let served_as =
            served_as.filter(|media_type| MANIFEST_TYPES.contains(media_type)).unwrap_or(oci::MANIFEST_TYPE);
        Ok(Resolved {
            image: image.clone(),
            manifest_type: manifest.media_type.unwrap_or_else(|| served_as.to_owned()),
            config: manifest.config.with_context(|| format!("{} is not an image's manifest", document.url))?,
            layers: manifest.layers,
            manifest: document.body,
        })
    }

    pub(super) async fn pull(&self, resolved: &Resolved, staging: &Staging, reporter: &Reporter) -> Outcome<()> {
        let (repository, tag) = resolved.image.repository_and_tag();
        let name = short_name(repository);
        let step = reporter.start(&format!("{name}-image"), format!("Pulling {}", resolved.reference()));
        let (downloads, set) = (staging.scratch(name)?, staging.set());
        let total = resolved.blobs().fold(0, |total, blob| blob.size.saturating_add(total));
        let mut progress = Progress::new(&step, Some(total));
        let mut repository = self.repository(repository);
        for blob in resolved.blobs() {
            // A token may last only a minute, so a cheap request renews it before each long one.
            repository.get(&format!("manifests/{tag}")).await?;
            let sha256 = blob.sha256()?;
            let request = repository.request(&format!("blobs/{}", blob.digest));
            http::download(request, sha256, &downloads.join(sha256), &mut progress).await?;
        }
        let owned = resolved.clone();
        let stored = blocking(move || owned.store(downloads, set)).await;
        stored.with_context(|| format!("could not store {}", resolved.reference()))?;
        step.finish();
        Ok(())
    }

    fn repository(&self, name: &str) -> Repository<'_> {
        Repository::new(&self.client, format!("{}/{name}", self.prefix))
    }
}

pub(super) struct Repository<'a> {
    pub client: &'a Client,
    pub url: String,
    /// Used only once the registry asks for it.
    pub login: Option<&'a Login>,
    pub filter: Option<AddressFilter>,
    /// What requests are signed with.
    pub pass: Option<Login>,
}

impl<'a> Repository<'a> {
    pub(super) fn new(client: &'a Client, url: String) -> Self {
        Self { client, url, login: None, filter: None, pass: None }
    }

    /// reqwest drops the token when a redirect leads to another host.
    pub(super) fn request(&self, path: &str) -> RequestBuilder {
        signed(self.client.get(format!("{}/{path}", self.url)), self.pass.as_ref())
    }

    pub(super) async fn get(&mut self, path: &str) -> Outcome<Document> {
        let document = http::get(self.request(path).header(ACCEPT, MANIFEST_TYPES.join(", "))).await?;
        if document.status != StatusCode::UNAUTHORIZED {
            return Ok(document);
        }
        self.pass = Some(self.answer_challenge(&document).await?);
        http::get(self.request(path).header(ACCEPT, MANIFEST_TYPES.join(", "))).await
    }

    async fn manifest(&mut self, name: &str, reference: &str) -> Outcome<(Document, Manifest)> {
        let document = self.get(&format!("manifests/{name}")).await.map_err(|error| match error {
            Fatal(failure) => {
                Fatal(failure.hint("point CAREEN_REGISTRY_MIRROR at a registry that allows anonymous pulls"))
            }
            unreachable => unreachable,
        })?;
        if document.status == StatusCode::NOT_FOUND {
            return Err(super::does_not_exist(reference, &document.url));
        }
        let document = document.successful()?;
        let announced = document.headers.get("docker-content-digest").and_then(|value| value.to_str().ok());
        if let Some(sha256) = announced.and_then(|digest| digest.strip_prefix("sha256:")) {
            http::check_digest(&digest::of_bytes(&document.body), sha256).context(&document.url)?;
        }
        let manifest =
            serde_json::from_slice(&document.body).with_context(|| format!("could not read {}", document.url))?;
        Ok((document, manifest))
    }

    async fn answer_challenge(&self, refusal: &Document) -> Outcome<Login> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let challenges = refusal.headers.get_all(WWW_AUTHENTICATE);
        let service = challenges.iter().find_map(|challenge| token_url(challenge.to_str().ok()?));
        let url = match (service, self.login) {
            (None, Some(login)) | (_, Some(login @ Login { username: None, .. })) => return Ok(login.clone()),
            (Some(url), _) => url,
            (None, None) => return Err(Failure::new(format!("{} needs a login", refusal.url)).into()),
        };
        check_literal(&url, self.filter)?;
        let answer = http::get(signed(self.client.get(url), self.login)).await?.successful()?;
        let grant = serde_json::from_slice::<Grant>(&answer.body).ok();
        let token = grant.and_then(|grant| grant.token.or(grant.access_token));
        Ok(Login { username: None, password: token.with_context(|| format!("{} gave no token", answer.url))? })
    }
}

/// Where `Bearer realm="...",service="...",scope="..."` says to ask for a token.
fn token_url(challenge: &str) -> Option<Url> {
    let (_, mut rest) = challenge.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let (mut realm, mut query) = (None, Vec::new());
    while let Some((key, after)) = rest.split_once('=') {
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        match key.trim_matches([',', ' ']) {
            "realm" => realm = Some(value),
            key @ ("service" | "scope") => query.push((key, value)),
            _ => {}
        }
    }
    Url::parse_with_params(realm?, query).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_may_have_commas_in_its_values_and_bare_values() {
        let url = token_url(r#"Bearer service=s, realm="https://auth.example/t",scope="repository:a:pull,push""#);
        assert_eq!(url.unwrap().as_str(), "https://auth.example/t?service=s&scope=repository%3Aa%3Apull%2Cpush");
        assert_eq!(token_url(r#"Basic realm="https://auth.example/t""#), None);
    }
}
