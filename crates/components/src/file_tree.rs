//! A small root file system, picked file by file, that becomes an image layer or a folder.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use careen_core::{Context, Result};
use tar::EntryType;

use crate::arch::Arch;
use crate::digest::{self, BUFFER_SIZE};
use crate::elf::Linkage;
use crate::oci::{self, ArchiveWriter, Descriptor, Manifest, Process, plain_header};
use crate::unpack;

#[derive(Clone)]
enum Node {
    Folder { mode: u32 },
    File { source: PathBuf, executable: bool },
    Link { target: PathBuf },
}

#[derive(Clone)]
pub(crate) struct FileTree<'a> {
    /// Where libraries and data come from: Debian's unpacked packages, or this machine.
    root: &'a Path,
    arch: Arch,
    /// Sorted, so that a folder comes before its content and a layer is always the same.
    nodes: BTreeMap<PathBuf, Node>,
}

impl<'a> FileTree<'a> {
    pub(crate) fn new(root: &'a Path, arch: Arch) -> Self {
        Self { root, arch, nodes: BTreeMap::from([("tmp".into(), Node::Folder { mode: 0o1777 })]) }
    }

    /// Adds a program or plugin, with its loader and every library that it needs.
    pub(crate) fn add_program(&mut self, path: impl Into<PathBuf>, source: &Path) -> Result<()> {
        self.add_file(path, source, true);
        self.add_needs_of(source, &[])
    }

    /// Adds a program's loader and libraries, apart from those that are in one of the `private` folders.
    pub(crate) fn add_needs_of(&mut self, source: &Path, private: &[PathBuf]) -> Result<()> {
        let linkage = Linkage::of(source)?;
        if let Some(loader) = linkage.loader {
            let loader = unpack::relative_name(Path::new(&loader))?;
            let real = self.library(loader.file_name().unwrap_or_default());
            self.add_from_root(&real)?;
            if real != loader {
                self.add_link(loader, Path::new("/").join(real));
            }
        }
        for library in linkage.libraries.iter().filter(|name| !private.iter().any(|it| it.join(name).exists())) {
            self.add_from_root(&self.library(library))
                .with_context(|| format!("{} needs {library}", source.display()))?;
        }
        Ok(())
    }

    /// Debian's folder, unless the library is in that of another distribution.
    pub(crate) fn library(&self, name: impl AsRef<Path>) -> PathBuf {
        let debian = Path::new(&self.arch.library_folder()).join(&name);
        let others = [&format!("lib/{}-linux-gnu", self.arch.machine), "usr/lib64", "usr/lib"]
            .map(|folder| Path::new(folder).join(&name));
        let exists = |path: &PathBuf| unpack::resolve(self.root, path).is_ok_and(|path| path.exists());
        if exists(&debian) { debian } else { others.into_iter().find(exists).unwrap_or(debian) }
    }

    /// Adds one of the root's programs or libraries where the root has it.
    pub(crate) fn add_from_root(&mut self, path: &Path) -> Result<()> {
        if self.nodes.contains_key(path) {
            return Ok(());
        }
        self.add_program(path, &unpack::resolve(self.root, path)?)
    }

    pub(crate) fn add_data(&mut self, path: &str) -> Result<()> {
        self.add_file(path, &unpack::resolve(self.root, Path::new(path))?, false);
        Ok(())
    }

    pub(crate) fn add_file(&mut self, path: impl Into<PathBuf>, source: &Path, executable: bool) {
        self.insert(path.into(), Node::File { source: source.to_owned(), executable });
    }

    pub(crate) fn add_link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.insert(path.into(), Node::Link { target: target.into() });
    }

    pub(crate) fn add_folder(&mut self, path: impl Into<PathBuf>) {
        self.insert(path.into(), Node::Folder { mode: 0o755 });
    }

    pub(crate) fn write_folder(&self, root: &Path) -> Result<()> {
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

    /// As an OCI archive with a layer for each tree, the lowest first. They are not compressed, because every node
    /// unpacks them at start.
    pub(crate) fn write_image(
        trees: &[Self],
        reference: &str,
        process: Process<'_>,
        scratch: &Path,
        output: &Path,
    ) -> Result<()> {
        let (mut archive, mut layers) = (ArchiveWriter::create(output)?, Vec::new());
        let file = scratch.join("layer.tar");
        for tree in trees {
            tree.write_layer(fs_err::File::create(&file)?)?;
            let layer = Descriptor::new(oci::LAYER_TYPE, &digest::of_file(&file)?, fs_err::metadata(&file)?.len());
            archive.add_blob(&layer, fs_err::File::open(&file)?)?;
            fs_err::remove_file(&file)?;
            layers.push(layer);
        }
        let config_json = serde_json::to_vec(&oci::ImageConfig {
            architecture: trees.first().context("an image needs a layer")?.arch.name,
            os: "linux",
            config: process,
            rootfs: oci::RootFs { diff_ids: layers.iter().map(|layer| &*layer.digest).collect() },
        })?;
        let config = Descriptor::of_bytes(oci::CONFIG_TYPE, &config_json);
        archive.add_blob(&config, &*config_json)?;
        let manifest = Manifest { config: Some(config), layers, ..Manifest::new(oci::MANIFEST_TYPE) };
        archive.finish(reference, oci::MANIFEST_TYPE, &serde_json::to_vec(&manifest)?)
    }

    pub(crate) fn write_layer(&self, output: impl Write) -> Result<()> {
        let mut layer = tar::Builder::new(BufWriter::with_capacity(BUFFER_SIZE, output));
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
