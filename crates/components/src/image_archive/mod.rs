//! Makes a user's image archive fit for a plain `ctr images import`.

mod contents;
mod engine;
mod layout;
mod reference;

use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use careen_core::{Context, Failure, Result};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;
use tempfile::NamedTempFile;

use self::contents::{Contents, DOCKER_MANIFEST, OCI_INDEX, OCI_MARKER};
pub use self::layout::Layout;
pub use self::reference::qualify;
use crate::digest::BUFFER_SIZE;
use crate::gzip;
use crate::oci::{CONTAINERD_NAME, Descriptor, REFERENCE_NAME};

const HOW_TO_MAKE_ONE: &str = "make one with `docker save NAME:TAG -o FILE` or `podman save NAME:TAG -o FILE`";
const MAKE_ROOM: &str = "set TMPDIR to a folder with room for the image";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const OTHER_COMPRESSION: [(&str, &[u8]); 3] = [("zstd", ZSTD_MAGIC), ("xz", b"\xfd7zXZ\0"), ("bzip2", b"BZh")];

/// An uncompressed archive whose images containerd will store under [`names`](Self::names).
#[derive(Debug)]
pub struct PreparedArchive {
    input: PathBuf,
    /// Made only if the input will not do, and removed on drop.
    copy: Option<NamedTempFile>,
    names: Vec<String>,
}

impl PreparedArchive {
    /// An absolute path, valid while this value lives.
    pub fn path(&self) -> &Path {
        self.copy.as_ref().map_or(&self.input, NamedTempFile::path)
    }

    /// Fully qualified, such as `docker.io/library/app:1`. Never empty.
    pub fn names(&self) -> &[String] {
        &self.names
    }
}

/// Checks that `input` is an OCI layout or the output of `docker save`, plain or gzip, and finds its names. It may be
/// a pipe, and `-` is standard input.
///
/// An image that is named by a tag alone gets the file's stem as its repository.
pub fn prepare(input: &Path) -> Result<PreparedArchive> {
    inspect(input).with_context(|| unusable(input))
}

fn unusable(input: &Path) -> String {
    let name = if input == Path::new("-") { "standard input".as_ref() } else { input };
    format!("{} is not a usable image archive", name.display())
}

fn bad_input(failure: Failure) -> Failure {
    failure.blame_input().hint(HOW_TO_MAKE_ONE)
}

fn inspect(input: &Path) -> Result<PreparedArchive> {
    let mut archive =
        PreparedArchive { input: std::path::absolute(input)?, copy: seekable_tar(input)?, names: Vec::new() };
    let contents = Contents::read(archive.path()).map_err(bad_input)?;
    let Naming { names, new_index } = Naming::of(&contents, input).map_err(bad_input)?;
    if let Some(index) = new_index {
        let copy = temporary_file()?;
        contents::copy_with_index(archive.path(), &serde_json::to_vec(&index)?, &copy)
            .map_err(|failure| failure.hint(MAKE_ROOM))?;
        archive.copy = Some(copy);
    }
    archive.names = names.into_iter().unique().collect();
    Ok(archive)
}

fn temporary_file() -> Result<NamedTempFile> {
    let file = tempfile::Builder::new().prefix("careen-image-").suffix(".tar").tempfile();
    file.map_err(|error| Failure::from(error).hint(MAKE_ROOM))
}

fn decompression_failure(error: io::Error) -> Failure {
    let is_disk_fault = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let failure = Failure::from(error).within("could not decompress or copy it");
    if is_disk_fault { failure.hint(MAKE_ROOM) } else { failure.blame_input().hint(HOW_TO_MAKE_ONE) }
}

/// A plain copy of an archive that is compressed, or that can be read only once.
fn seekable_tar(input: &Path) -> Result<Option<NamedTempFile>> {
    let path = if input == Path::new("-") { "/dev/stdin".as_ref() } else { input };
    let kind = fs_err::metadata(path).map_err(|error| bad_input(error.into()))?.file_type();
    if kind.is_dir() || kind.is_char_device() {
        return Err(bad_input(Failure::new("it is neither a file nor a pipe")));
    }
    let mut source: Box<dyn Read> =
        if path == input { Box::new(fs_err::File::open(input)?) } else { Box::new(io::stdin()) };
    let mut start = Vec::new();
    (&mut source).take(8).read_to_end(&mut start)?;
    if let Some((format, _)) = OTHER_COMPRESSION.iter().find(|(_, magic)| start.starts_with(magic)) {
        return Err(bad_input(
            Failure::new(format!("it is compressed with {format}")).hint("decompress it, or use gzip"),
        ));
    }
    // A descriptor's path means another file to the process that loads it.
    if kind.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc") && !start.starts_with(gzip::MAGIC) {
        return Ok(None);
    }
    let mut copy = BufWriter::with_capacity(BUFFER_SIZE, temporary_file()?);
    let copied = io::copy(&mut gzip::decoded(start.chain(source))?, &mut copy).and_then(|_| copy.flush());
    copied.map_err(decompression_failure)?;
    Ok(Some(copy.into_parts().0))
}

struct Naming {
    names: Vec<String>,
    /// Set if containerd would store the images under other names.
    new_index: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<PathBuf>>,
}

impl Naming {
    fn of(contents: &Contents, input: &Path) -> Result<Self> {
        // containerd too prefers the OCI layout where an archive is both.
        let naming = if contents.has(OCI_MARKER) {
            Self::of_oci_layout(contents, input)?
        } else if contents.has(DOCKER_MANIFEST) {
            Self::of_docker_archive(contents)?
        } else {
            return Err(Failure::new("it has neither an OCI layout nor the manifest.json of `docker save`"));
        };
        if naming.names.is_empty() {
            return Err(Failure::new("it gives no image a name").hint("save the image by NAME:TAG, not by its ID"));
        }
        Ok(naming)
    }

    /// containerd qualifies these names itself.
    fn of_docker_archive(contents: &Contents) -> Result<Self> {
        let mut names = Vec::new();
        for image in contents.parse::<Vec<DockerImage>>(DOCKER_MANIFEST)? {
            for file in image.layers.iter().flatten().chain([&image.config]) {
                contents.require(file)?;
            }
            for tag in image.repo_tags.iter().flatten() {
                names.push(qualify(tag)?);
            }
        }
        Ok(Self { names, new_index: None })
    }

    /// containerd takes these names as they are, and puts `import-DATE:` before a bare tag.
    fn of_oci_layout(contents: &Contents, input: &Path) -> Result<Self> {
        let mut index: Value = contents.parse(OCI_INDEX)?;
        let (mut names, mut changed) = (Vec::new(), false);
        for image in index.get_mut("manifests").and_then(Value::as_array_mut).into_iter().flatten() {
            let descriptor = Descriptor::deserialize(&*image).context("its index.json is unreadable")?;
            let annotation = |key| descriptor.annotations.get(key).filter(|value| !value.is_empty());
            let (given, name) = match (annotation(CONTAINERD_NAME), annotation(REFERENCE_NAME)) {
                (None, None) => continue,
                (None, Some(tag)) if !tag.contains(['/', ':', '@']) => (tag, name_after_file(input, tag)?),
                (Some(given), _) | (None, Some(given)) => (given, qualify(given)?),
            };
            contents.require(&descriptor.path_in_layout()?)?;
            if let Some(Value::Object(annotations)) = image.get_mut("annotations").filter(|_| name != *given) {
                annotations.insert(CONTAINERD_NAME.to_owned(), name.clone().into());
                changed = true;
            }
            names.push(name);
        }
        Ok(Self { names, new_index: changed.then_some(index) })
    }
}

fn name_after_file(input: &Path, tag: &str) -> Result<String> {
    if input == Path::new("-") || input.starts_with("/dev/fd") || input.starts_with("/proc") {
        let problem =
            format!("it names its image only by the tag {tag:?}, and a pipe has no name to give the repository");
        return Err(Failure::new(problem).hint("save it to a file that is named after the image, as in app.tar"));
    }
    let file_name = input.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem = match file_name.strip_suffix(".tar.gz") {
        Some(stem) => stem.into(),
        None => Path::new(&file_name).file_stem().unwrap_or_default().to_string_lossy(),
    };
    qualify(&format!("{stem}:{tag}")).map_err(|failure| {
        failure
            .within(format!("it names its image only by the tag {tag:?}, so the file's name must give the repository"))
            .hint("rename the file after the image, as in app.tar")
    })
}
