//! An archive as blobs named by their digests, so that a node can be sent only those that it lacks.

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use careen_core::{Context, Failure, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tar::EntryType;
use tempfile::NamedTempFile;

use super::contents::{Contents, DOCKER_MANIFEST, Extent, LARGEST_JSON, OCI_INDEX, OCI_MARKER};
use super::{DockerImage, Naming, ZSTD_MAGIC, bad_input, qualify, seekable_tar, unusable};
use crate::digest::{BUFFER_SIZE, Hasher};
use crate::gzip;
use crate::oci::{self, CONTAINERD_NAME, Descriptor, Manifest, plain_header};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    archive: PathBuf,
    index: Value,
    /// By their digests.
    blobs: BTreeMap<String, Extent>,
    /// Those of a Docker archive's images, which has none of its own.
    manifests: Vec<String>,
    /// Fully qualified, such as `docker.io/library/app:1`. Never empty.
    pub names: Vec<String>,
}

impl Layout {
    /// Takes what [`prepare`](super::prepare) does. The layout is valid while the second of the pair is kept.
    pub fn read(input: &Path) -> Result<(Self, Option<NamedTempFile>)> {
        let read = || {
            let copy = seekable_tar(input)?;
            let archive = std::path::absolute(copy.as_ref().map_or(input, NamedTempFile::path))?;
            Result::<_>::Ok((Self { archive, ..Self::default() }.filled(input).map_err(bad_input)?, copy))
        };
        read().with_context(|| unusable(input))
    }

    fn filled(mut self, input: &Path) -> Result<Self> {
        let contents = Contents::read(&self.archive)?;
        let Naming { names, new_index } = Naming::of(&contents, input)?;
        self.names = names.into_iter().unique().collect();
        if contents.has(OCI_MARKER) {
            self.index = new_index.map_or_else(|| contents.parse(OCI_INDEX), Ok)?;
            let digest = |name: &Path| Some(name.strip_prefix("blobs").ok()?.to_str()?.replacen('/', ":", 1));
            self.blobs = contents.files.iter().filter_map(|(name, extent)| Some((digest(name)?, *extent))).collect();
            return Ok(self);
        }
        let mut named = Vec::new();
        for image in contents.parse::<Vec<DockerImage>>(DOCKER_MANIFEST)? {
            let manifest = self.add_manifest(&contents, &image)?;
            for tag in image.repo_tags.iter().flatten() {
                named.push(Descriptor {
                    annotations: [(CONTAINERD_NAME.into(), qualify(tag)?)].into(),
                    ..manifest.clone()
                });
            }
        }
        self.index = serde_json::to_value(Manifest { manifests: Some(named), ..Manifest::new(oci::INDEX_TYPE) })?;
        Ok(self)
    }

    /// A plain layer's digest is in the image's configuration, so only a compressed one has to be read.
    fn add_manifest(&mut self, contents: &Contents, image: &DockerImage) -> Result<Descriptor> {
        let (place, files) = (contents.extent(&image.config)?, image.layers.as_deref().unwrap_or_default());
        let config = self.start_of(place, LARGEST_JSON)?;
        let parsed: Value = serde_json::from_slice(&config).context("an image's configuration is unreadable")?;
        let plain = Vec::<String>::deserialize(&parsed["rootfs"]["diff_ids"]).unwrap_or_default();
        if plain.len() != files.len() {
            return Err(Failure::new(format!(
                "{} does not list the image's {} layers",
                image.config.display(),
                files.len()
            )));
        }
        let mut manifest = Manifest::new(oci::MANIFEST_TYPE);
        let config = manifest.config.insert(Descriptor::of_bytes(oci::CONFIG_TYPE, &config));
        self.blobs.insert(config.digest.clone(), place);
        for (file, digest) in files.iter().zip(plain) {
            let place = contents.extent(file)?;
            let start = self.start_of(place, 4)?;
            let layer =
                match [("gzip", gzip::MAGIC), ("zstd", ZSTD_MAGIC)].into_iter().find(|it| start.starts_with(it.1)) {
                    Some((format, _)) => {
                        let sha256 = Hasher::of_stream(self.open(place)?)?.finish();
                        Descriptor::new(&format!("{}+{format}", oci::LAYER_TYPE), &sha256, place.length)
                    }
                    None => Descriptor { digest, ..Descriptor::new(oci::LAYER_TYPE, "", place.length) },
                };
            layer.sha256()?;
            self.blobs.insert(layer.digest.clone(), place);
            manifest.layers.push(layer);
        }
        let manifest = serde_json::to_string(&manifest)?;
        let descriptor = Descriptor::of_bytes(oci::MANIFEST_TYPE, manifest.as_bytes());
        self.manifests.push(manifest);
        Ok(descriptor)
    }

    /// Gives its first image one more name.
    pub fn also_name(&mut self, name: &str) -> Result<()> {
        let name = qualify(name)?;
        if let Some(Value::Array(images)) = self.index.get_mut("manifests").filter(|_| !self.names.contains(&name)) {
            let first = Descriptor::deserialize(images.first().unwrap_or(&Value::Null))?;
            images.push(serde_json::to_value(Descriptor {
                annotations: [(CONTAINERD_NAME.into(), name.clone())].into(),
                ..first
            })?);
            self.names.push(name);
        }
        Ok(())
    }

    /// Writes an OCI archive, without the blobs whose digests `is_known` accepts.
    pub fn write(&self, output: impl Write, is_known: impl Fn(&str) -> bool) -> Result<()> {
        let mut tar = tar::Builder::new(BufWriter::with_capacity(BUFFER_SIZE, output));
        let mut add = |name: &str, length: u64, content: &mut dyn Read| {
            tar.append_data(&mut plain_header(EntryType::Regular, 0o644, length), name, content)
        };
        let path = |digest: &str| format!("blobs/{}", digest.replacen(':', "/", 1));
        for (digest, extent) in self.blobs.iter().filter(|(digest, _)| !is_known(digest)) {
            add(&path(digest), extent.length, &mut self.open(*extent)?)?;
        }
        let own =
            [(OCI_MARKER.to_owned(), oci::LAYOUT_VERSION.to_owned()), (OCI_INDEX.to_owned(), self.index.to_string())];
        let manifests =
            self.manifests.iter().map(|it| (path(&Descriptor::of_bytes("", it.as_bytes()).digest), it.clone()));
        for (name, text) in manifests.chain(own) {
            add(&name, text.len() as u64, &mut text.as_bytes())?;
        }
        Ok(tar.into_inner()?.flush()?)
    }

    fn open(&self, extent: Extent) -> io::Result<impl Read> {
        let mut file = fs_err::File::open(&self.archive)?;
        file.seek(SeekFrom::Start(extent.start))?;
        Ok(BufReader::with_capacity(BUFFER_SIZE, file.take(extent.length)))
    }

    fn start_of(&self, extent: Extent, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(Extent { length: extent.length.min(most), ..extent })?.read_to_end(&mut bytes).map(|_| bytes)
    }
}
