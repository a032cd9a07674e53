//! The parts of the OCI image format that careen reads and writes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use careen_core::{Context, Result};
use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};

use crate::{digest, unpack};

pub(crate) const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
pub(crate) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const CONFIG_TYPE: &str = "application/vnd.oci.image.config.v1+json";
pub(crate) const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";
pub(crate) const LAYOUT_VERSION: &str = r#"{"imageLayoutVersion":"1.0.0"}"#;
/// The annotation from which containerd takes an image's name.
pub(crate) const CONTAINERD_NAME: &str = "io.containerd.image.name";
pub(crate) const REFERENCE_NAME: &str = "org.opencontainers.image.ref.name";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Platform {
    pub os: String,
    pub architecture: String,
}

/// An index, which has `manifests`, or an image's manifest, which has `config` and `layers`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Manifest {
    #[serde(skip_deserializing)]
    pub schema_version: u32,
    pub media_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Vec<Descriptor>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Descriptor>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Descriptor>,
}

impl Manifest {
    pub(crate) fn new(media_type: &str) -> Self {
        Self { schema_version: 2, media_type: Some(media_type.to_owned()), ..Self::default() }
    }
}

#[derive(Serialize)]
pub(crate) struct ImageConfig<'a> {
    pub architecture: &'a str,
    pub os: &'a str,
    pub config: Process<'a>,
    pub rootfs: RootFs<'a>,
}

/// How an image's program is started.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Process<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entrypoint: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cmd: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<&'a str>,
    pub env: Vec<String>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "layers")]
pub(crate) struct RootFs<'a> {
    pub diff_ids: Vec<&'a str>,
}

impl Descriptor {
    pub(crate) fn new(media_type: &str, sha256: &str, size: u64) -> Self {
        Self { media_type: media_type.to_owned(), digest: format!("sha256:{sha256}"), size, ..Self::default() }
    }

    pub(crate) fn of_bytes(media_type: &str, bytes: &[u8]) -> Self {
        Self::new(media_type, &digest::of_bytes(bytes), bytes.len() as u64)
    }

    /// The digest's hex part, checked, because it goes into paths and URLs.
    pub(crate) fn sha256(&self) -> Result<&str> {
        let hex = self.digest.strip_prefix("sha256:").filter(|hex| digest::is_valid(hex));
        hex.with_context(|| format!("{:?} is not a SHA-256 digest", self.digest))
    }

    pub(crate) fn path_in_layout(&self) -> Result<PathBuf> {
        Ok(Path::new("blobs/sha256").join(self.sha256()?))
    }
}

/// A tar header that says nothing of when or by whom it was made.
pub(crate) fn plain_header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// Writes one image as an OCI layout in a tar file.
pub(crate) struct ArchiveWriter {
    path: PathBuf,
    tar: tar::Builder<BufWriter<fs_err::File>>,
    written: BTreeSet<PathBuf>,
}

impl ArchiveWriter {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let file = BufWriter::with_capacity(digest::BUFFER_SIZE, fs_err::File::create(path)?);
        let mut writer = Self { path: path.to_owned(), tar: tar::Builder::new(file), written: BTreeSet::new() };
        writer.add_file("oci-layout", LAYOUT_VERSION.as_bytes())?;
        for folder in ["blobs/", "blobs/sha256/"] {
            writer.tar.append_data(&mut plain_header(EntryType::Directory, 0o755, 0), folder, io::empty())?;
        }
        Ok(writer)
    }

    pub(crate) fn add_blob(&mut self, blob: &Descriptor, content: impl Read) -> Result<()> {
        let path = blob.path_in_layout()?;
        if self.written.insert(path.clone()) {
            self.tar.append_data(&mut plain_header(EntryType::Regular, 0o644, blob.size), path, content)?;
        }
        Ok(())
    }

    /// Adds the image's manifest, and the index that names it.
    pub(crate) fn finish(mut self, reference: &str, manifest_type: &str, manifest: &[u8]) -> Result<()> {
        let mut descriptor = Descriptor::of_bytes(manifest_type, manifest);
        self.add_blob(&descriptor, manifest)?;
        descriptor.annotations = [CONTAINERD_NAME, REFERENCE_NAME].map(|key| (key.into(), reference.into())).into();
        let index = Manifest { manifests: Some(vec![descriptor]), ..Manifest::new(INDEX_TYPE) };
        self.add_file("index.json", &serde_json::to_vec(&index)?)?;
        self.tar.into_inner()?.flush()?;
        Ok(unpack::set_mode(&self.path, false)?)
    }

    fn add_file(&mut self, name: &str, content: &[u8]) -> Result<()> {
        Ok(self.tar.append_data(&mut plain_header(EntryType::Regular, 0o644, content.len() as u64), name, content)?)
    }
}
