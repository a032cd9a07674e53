//! Pulls one platform of each of upstream's images.

use std::path::Path;

use careen_core::{Context, Failure, Reporter, Result};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, Url};

use super::downloads::Downloads;
use super::error::Outcome;
use super::error::UpstreamError::Fatal;
use super::http::{self, Document};
use super::layers;
use super::repository::{MANIFEST_TYPES, Repository};
use crate::arch::Arch;
use crate::image_tags::{KUBE_PROXY, REGISTRY, short_name};
use crate::oci::{self, ArchiveWriter, Descriptor, Manifest};
use crate::progress::Progress;
use crate::staging::Staging;
use crate::{Image, blocking, digest};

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

    pub(super) fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        std::iter::once(&self.config).chain(&self.layers)
    }

    fn store(&self, downloads: &Downloads, set: &Path) -> Result<()> {
        let mut archive = ArchiveWriter::create(&set.join(&self.image.archive))?;
        for blob in self.blobs() {
            let file = fs_err::File::open(downloads.path(blob.sha256()?))?;
            if file.metadata()?.len() != blob.size {
                return Err(Failure::new(format!("its manifest gives the wrong size for {}", blob.digest)));
            }
            archive.add_blob(blob, file)?;
        }
        archive.finish(&self.image.reference, &self.manifest_type, &self.manifest)?;
        if self.image.repository_and_tag().0 == KUBE_PROXY {
            self.flatten(downloads, &set.join("iptables"))?;
        }
        Ok(())
    }

    pub(super) fn flatten(&self, downloads: &Downloads, root: &Path) -> Result<()> {
        let files: Result<Vec<_>> = self.layers.iter().map(|layer| Ok(downloads.path(layer.sha256()?))).collect();
        layers::flatten(&files?, root)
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
        let (mut document, mut manifest) = manifest_of(&mut repository, tag, &image.reference).await?;
        if let Some(choices) = &manifest.manifests {
            let is_ours = |platform: &oci::Platform| platform.os == "linux" && platform.architecture == self.arch.name;
            let choice = choices.iter().find(|choice| choice.platform.as_ref().is_some_and(is_ours));
            let choice =
                choice.with_context(|| format!("{} has no build for linux/{}", image.reference, self.arch.name))?;
            let sha256 = choice.sha256()?.to_owned();
            (document, manifest) = manifest_of(&mut repository, &format!("sha256:{sha256}"), &image.reference).await?;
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

    pub(super) async fn pull(
        &self,
        resolved: &Resolved,
        downloads: &Downloads,
        staging: &Staging,
        reporter: &Reporter,
    ) -> Outcome<()> {
        let (repository, _) = resolved.image.repository_and_tag();
        let name = short_name(repository);
        let step = reporter.start(&format!("{name}-image"), format!("Pulling {}", resolved.reference()));
        let total = resolved.blobs().fold(0, |total, blob| blob.size.saturating_add(total));
        let mut progress = Progress::new(&step, Some(total));
        let mut repository = self.repository(repository);
        for blob in resolved.blobs() {
            repository.download(blob, downloads, &mut progress).await?;
        }
        let (owned, downloads, set) = (resolved.clone(), downloads.clone(), staging.set());
        let stored = blocking(move || owned.store(&downloads, &set)).await;
        stored.with_context(|| format!("could not store {}", resolved.reference()))?;
        step.finish();
        Ok(())
    }

    fn repository(&self, name: &str) -> Repository<'_> {
        Repository::new(&self.client, format!("{}/{name}", self.prefix))
    }
}

async fn manifest_of(repository: &mut Repository<'_>, name: &str, reference: &str) -> Outcome<(Document, Manifest)> {
    let document =
        repository.get(&format!("manifests/{name}"), http::LARGEST_DOCUMENT).await.map_err(|error| match error {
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
    let manifest = document.json()?;
    Ok((document, manifest))
}
