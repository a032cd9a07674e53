//! What is in an image archive, found without reading its layers.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Component, Path, PathBuf};

use careen_core::{Context, Failure, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tar::EntryType;

use crate::digest::BUFFER_SIZE;
use crate::oci::plain_header;
use crate::unpack::relative_name;

pub(super) const OCI_MARKER: &str = "oci-layout";
pub(super) const OCI_INDEX: &str = "index.json";
pub(super) const DOCKER_MANIFEST: &str = "manifest.json";
pub(super) const LARGEST_JSON: u64 = 4 << 20;

/// Where a file's bytes are in the archive.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) start: u64,
    pub(super) length: u64,
}

#[derive(Default)]
pub(super) struct Contents {
    names: BTreeSet<PathBuf>,
    pub(super) files: BTreeMap<PathBuf, Extent>,
    /// From the archive's top.
    links: BTreeMap<PathBuf, PathBuf>,
    documents: BTreeMap<PathBuf, Vec<u8>>,
}

impl Contents {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let file = fs_err::File::open(path)?;
        let length = file.metadata()?.len();
        let mut contents = Self::default();
        for entry in tar::Archive::new(file).entries_with_seek()? {
            // The library's message would quote the bytes that it took for a header.
            let fault =
                if contents.names.is_empty() { "it is not a tar archive" } else { "it is truncated or damaged" };
            let mut entry = entry.map_err(|_| Failure::new(fault))?;
            let name = relative_name(&entry.path()?)?;
            if entry.raw_file_position().saturating_add(entry.size()) > length {
                return Err(Failure::new(format!("it is truncated within {}", name.display())));
            }
            if name == Path::new(OCI_INDEX) || name == Path::new(DOCKER_MANIFEST) {
                if entry.size() > LARGEST_JSON {
                    return Err(Failure::new(format!(
                        "its {} is larger than {} MiB",
                        name.display(),
                        LARGEST_JSON >> 20
                    )));
                }
                let mut json = Vec::new();
                entry.read_to_end(&mut json)?;
                contents.documents.insert(name.clone(), json);
            }
            if let Some(target) = entry.link_name()? {
                let is_relative = entry.header().entry_type().is_symlink();
                contents
                    .links
                    .insert(name.clone(), if is_relative { name.with_file_name(&*target) } else { target.into() });
            } else if entry.header().entry_type().is_file() {
                contents.files.insert(name.clone(), Extent { start: entry.raw_file_position(), length: entry.size() });
            }
            contents.names.insert(name);
        }
        Ok(contents)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.names.contains(Path::new(name))
    }

    pub(super) fn require(&self, name: &Path) -> Result<()> {
        if self.names.contains(&relative_name(name)?) {
            return Ok(());
        }
        Err(Failure::new(format!("it is incomplete: {} is missing", name.display())))
    }

    /// An engine writes a layer once, and links to it where it is repeated.
    pub(super) fn extent(&self, name: &Path) -> Result<Extent> {
        const MOST_LINKS: usize = 8;
        let clean = |path: &Path| {
            path.components().fold(PathBuf::new(), |path, part| match part {
                Component::Normal(name) => path.join(name),
                Component::ParentDir => path.parent().unwrap_or(&path).to_owned(),
                _ => path,
            })
        };
        let names = std::iter::successors(Some(clean(name)), |name| self.links.get(name).map(|target| clean(target)));
        let found = names.take(MOST_LINKS).find_map(|name| self.files.get(&name).copied());
        found.with_context(|| format!("it is incomplete: {} is missing", name.display()))
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let json =
            self.documents.get(Path::new(name)).with_context(|| format!("it is incomplete: {name} is missing"))?;
        serde_json::from_slice(json).with_context(|| format!("its {name} is unreadable"))
    }
}

/// Copies an archive with another `index.json`.
pub(super) fn copy_with_index(input: &Path, index: &[u8], output: impl Write) -> Result<()> {
    let mut copy = tar::Builder::new(BufWriter::with_capacity(BUFFER_SIZE, output));
    for entry in tar::Archive::new(io::BufReader::with_capacity(BUFFER_SIZE, fs_err::File::open(input)?)).entries()? {
        let entry = entry?;
        let (name, kind) = (relative_name(&entry.path()?)?, entry.header().entry_type());
        if let Some(target) = entry.link_name()? {
            copy.append_link(&mut plain_header(kind, 0o644, 0), name, target)?;
        } else if kind.is_file() && name != Path::new(OCI_INDEX) {
            copy.append_data(&mut plain_header(kind, 0o644, entry.size()), name, entry)?;
        }
    }
    copy.append_data(&mut plain_header(EntryType::Regular, 0o644, index.len() as u64), OCI_INDEX, index)?;
    Ok(copy.into_inner()?.flush()?)
}
