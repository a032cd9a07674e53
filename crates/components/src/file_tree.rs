//! A small root file system, picked file by file, that becomes an image layer or a folder.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use careen_runtime::{Context, Result};
use tar::EntryType;

use super::elf::Linkage;
use crate::arch::Arch;
use crate::digest::BUFFER_SIZE;
use crate::oci::plain_header;
use crate::unpack;

#[derive(Clone)]
enum Node {
    Folder { mode: u32 },
    File { source: PathBuf, executable: bool },
    Link { target: PathBuf },
}

#[derive(Clone)]
pub(super) struct FileTree<'a> {
    /// Debian's unpacked packages, the only source of libraries.
    debian: &'a Path,
    arch: Arch,
    /// Sorted, so that a folder comes before its content and a layer is always the same.
    nodes: BTreeMap<PathBuf, Node>,
}

impl<'a> FileTree<'a> {
    pub(super) fn new(debian: &'a Path, arch: Arch) -> Self {
        Self { debian, arch, nodes: BTreeMap::from([("tmp".into(), Node::Folder { mode: 0o1777 })]) }
    }

    /// Adds a program or plugin, with its loader and every library that it needs.
    pub(super) fn add_program(&mut self, path: impl Into<PathBuf>, source: &Path) -> Result<()> {
        let linkage = Linkage::of(source)?;
        self.insert(path.into(), Node::File { source: source.to_owned(), executable: true });
        let libraries = PathBuf::from(self.arch.library_folder());
        if let Some(loader) = linkage.loader {
            let loader = unpack::relative_name(Path::new(&loader))?;
            let real = libraries.join(loader.file_name().unwrap_or_default());
            self.add_from_debian(&real)?;
            self.add_link(loader, Path::new("/").join(real));
        }
        for library in linkage.libraries {
            self.add_from_debian(&libraries.join(&library))
                .with_context(|| format!("{} needs {library}", source.display()))?;
        }
        Ok(())
    }

    /// Adds one of Debian's programs or libraries where Debian has it.
    pub(super) fn add_from_debian(&mut self, path: &Path) -> Result<()> {
        if self.nodes.contains_key(path) {
            return Ok(());
        }
        self.add_program(path, &unpack::resolve(self.debian, path)?)
    }

    pub(super) fn add_data_from_debian(&mut self, path: &str) -> Result<()> {
        let source = unpack::resolve(self.debian, Path::new(path))?;
        self.insert(path.into(), Node::File { source, executable: false });
        Ok(())
    }

    pub(super) fn add_link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.insert(path.into(), Node::Link { target: target.into() });
    }

    pub(super) fn add_folder(&mut self, path: &str) {
        self.insert(path.into(), Node::Folder { mode: 0o755 });
    }

    pub(super) fn write_folder(&self, root: &Path) -> Result<()> {
        for (path, node) in &self.nodes {
            match node {
                Node::Folder { .. } => unpack::create_folder(&root.join(path))?,
                Node::File { source, executable } => {
                    unpack::write_file(root, path, fs_err::File::open(source)?.into_file(), *executable)?;
                }
                Node::Link { target } => unpack::write_link(root, path, target)?,
            }
        }
        Ok(())
    }

    pub(super) fn write_layer(&self, output: &Path) -> Result<()> {
        let mut layer = tar::Builder::new(BufWriter::with_capacity(BUFFER_SIZE, fs_err::File::create(output)?));
        for (path, node) in &self.nodes {
            match node {
                Node::Folder { mode } => {
                    layer.append_data(&mut plain_header(EntryType::Directory, *mode, 0), path, io::empty())?;
                }
                Node::File { source, executable } => {
                    let file = fs_err::File::open(source)?;
                    let mut header =
                        plain_header(EntryType::Regular, unpack::mode(*executable), file.metadata()?.len());
                    layer.append_data(&mut header, path, file)?;
                }
                Node::Link { target } => {
                    layer.append_link(&mut plain_header(EntryType::Symlink, 0o777, 0), path, target)?
                }
            }
        }
        Ok(layer.into_inner()?.flush()?)
    }

    fn insert(&mut self, path: PathBuf, node: Node) {
        for folder in path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty()) {
            self.nodes.entry(folder.to_owned()).or_insert(Node::Folder { mode: 0o755 });
        }
        self.nodes.insert(path, node);
    }
}
