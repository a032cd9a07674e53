//! The file that a user names for a command's result.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::files::{folder_of, if_found, persist};
use crate::{Context, Failure, Result};

/// The result is put together in private, and reaches its destination only when it is whole. `-` is standard output.
/// A link, a pipe or a device is written through, and never replaced.
pub struct OutputFile {
    draft: NamedTempFile,
    destination: Destination,
    name: PathBuf,
}

enum Destination {
    StandardOutput,
    Stream,
    File(PathBuf),
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<Self> {
        let create = || {
            let destination = Destination::of(path)?;
            let folder = match &destination {
                Destination::File(path) => folder_of(path).to_owned(),
                _ => std::env::temp_dir(),
            };
            let draft = tempfile::Builder::new().prefix(".careen-").tempfile_in(folder)?;
            Result::<_>::Ok(Self { draft, destination, name: path.to_owned() })
        };
        create().with_context(|| format!("could not write {}", path.display()))
    }

    pub fn draft(&self) -> &NamedTempFile {
        &self.draft
    }

    /// Beside the draft, for other files of its size.
    pub fn scratch_folder(&self) -> &Path {
        folder_of(self.draft.path())
    }

    /// The file that will be replaced, with every link resolved.
    pub fn replaces(&self) -> Option<&Path> {
        if let Destination::File(path) = &self.destination { Some(path) } else { None }
    }

    pub fn is_standard_output(&self) -> bool {
        matches!(self.destination, Destination::StandardOutput)
    }

    /// `mode` is for a regular file.
    pub fn publish(self, mode: u32) -> Result<()> {
        let Self { draft, destination, name } = self;
        let copy = |draft: NamedTempFile, target: &mut dyn Write| {
            io::copy(&mut draft.reopen()?, target)?;
            target.flush()
        };
        let published = match destination {
            Destination::StandardOutput => copy(draft, &mut io::stdout().lock()),
            Destination::Stream => File::options().append(true).open(&name).and_then(|mut it| copy(draft, &mut it)),
            Destination::File(path) => {
                draft.as_file().set_permissions(Permissions::from_mode(mode)).and_then(|()| persist(draft, &path))
            }
        };
        published.with_context(|| format!("could not write {}", name.display()))
    }
}

impl Destination {
    fn of(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::StandardOutput);
        }
        let identity = |file: &Metadata| (file.dev(), file.ino());
        let standard_output = File::from(io::stdout().as_fd().try_clone_to_owned()?).metadata()?;
        let names_descriptor = ["/dev/fd", "/dev/stderr", "/proc"].iter().any(|start| path.starts_with(start));
        Ok(match if_found(path.metadata())? {
            Some(found) if identity(&found) == identity(&standard_output) => Self::StandardOutput,
            Some(found) if found.is_dir() => return Err(Failure::bad_input("it is a folder")),
            Some(found) if !found.is_file() || names_descriptor => Self::Stream,
            Some(_) => Self::File(fs_err::canonicalize(path)?),
            None => match path.read_link() {
                Ok(target) => Self::of(&folder_of(path).join(target))?,
                Err(_) => {
                    let name = path.file_name().context("it names no file")?;
                    Self::File(fs_err::canonicalize(folder_of(path))?.join(name))
                }
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(path: &Path, text: &str) {
        let output = OutputFile::create(path).unwrap();
        output.draft().as_file().write_all(text.as_bytes()).unwrap();
        output.publish(0o600).unwrap();
    }

    #[test]
    fn a_link_and_a_pipe_are_written_through() {
        let folder = tempfile::tempdir().unwrap();
        let [link, real, pipe] = ["link", "real", "pipe"].map(|name| folder.path().join(name));
        std::os::unix::fs::symlink("real", &link).unwrap();
        for text in ["while it dangles", "once it leads somewhere"] {
            write(&link, text);
            assert_eq!((link.is_symlink(), fs_err::read_to_string(&real).unwrap().as_str()), (true, text));
        }
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, 0o600.into()).unwrap();
        let read = std::thread::scope(|scope| {
            scope.spawn(|| write(&pipe, "through"));
            fs_err::read_to_string(&pipe).unwrap()
        });
        assert_eq!((read.as_str(), pipe.is_file()), ("through", false));
    }
}
