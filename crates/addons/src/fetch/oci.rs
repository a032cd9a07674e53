//! Charts and other artifacts in OCI registries.

use std::path::Path;

use careen_components::remote::{NOT_TLS, Url};
use careen_core::{Context, Failure, Result};

use super::credentials::{Access, HINT};
use super::{parse_url, place};

pub(super) struct Reference {
    host: String,
    /// `SCHEME://HOST/v2/NAME`.
    pub repository: Url,
    /// A tag or a digest.
    pub version: String,
}

impl Reference {
    /// HTTPS, except for `oci+http://`.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = match text.strip_prefix("oci+http://") {
            Some(rest) => ("http", rest),
            None => ("https", text.strip_prefix("oci://").unwrap_or(text)),
        };
        let malformed = || Failure::bad_input(format!("{text:?} is not of the form oci://HOST/REPOSITORY:TAG"));
        let (host, path) = rest.split_once('/').ok_or_else(malformed)?;
        let (tagged, digest) = path.split_once('@').map_or((path, None), |(tagged, digest)| (tagged, Some(digest)));
        let (name, tag) = tagged.split_once(':').unwrap_or((tagged, "latest"));
        // Helm writes a version's + as _, which a tag may hold.
        let version = digest.map_or_else(|| tag.replace('+', "_"), Into::into);
        let is_plain = |part: &str| {
            part.starts_with(char::is_alphanumeric)
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:".contains(c))
        };
        if !name.split('/').chain([version.as_str()]).all(is_plain) {
            return Err(malformed());
        }
        let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
        Ok(Self { host: host.into(), repository: parse_url(&format!("{scheme}://{host}/v2/{name}"))?, version })
    }

    pub(super) fn is_url(text: &str) -> bool {
        text.starts_with("oci://") || text.starts_with("oci+http://")
    }

    fn explain(&self, failure: Failure) -> Failure {
        let may_be_plain = self.repository.scheme() == "https" && failure.has_code(NOT_TLS);
        failure.hint(if may_be_plain { "for a registry without TLS, write oci+http://" } else { HINT })
    }

    pub(super) async fn tags(&self, access: &Access) -> Result<Vec<String>> {
        let login = access.registry_login(&self.host).await;
        access.remote()?.tags(&self.repository, login.as_ref()).await.map_err(|failure| self.explain(failure))
    }
}

/// Gives the manifest's digest.
pub(super) async fn pull(reference: &Reference, access: &Access, into: &Path) -> Result<String> {
    let login = access.registry_login(&reference.host).await;
    let artifact = access.remote()?.pull(&reference.repository, &reference.version, login.as_ref()).await;
    let artifact = artifact.map_err(|failure| reference.explain(failure))?;
    let layers = artifact.layers.into_iter().filter(|layer| !layer.media_type.contains("provenance")).enumerate();
    let files: Vec<_> =
        layers.map(|(index, layer)| (layer.title.unwrap_or(format!("layer-{index}")), layer.content)).collect();
    files.first().context("it has no layers; is it an index of images?")?;
    place(files, into).await.map(|()| artifact.digest)
}
