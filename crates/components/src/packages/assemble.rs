//! Turns unpacked packages into a set.

use std::path::{Path, PathBuf};

use careen_core::{Context, Result};

use crate::arch::Arch;
use crate::elf::{self, Linkage};
use crate::file_tree::FileTree;
use crate::image_tags::{COREDNS, ETCD, KUBE_PROXY, PAUSE, short_name};
use crate::oci::Process;
use crate::{Image, unpack};

const SEARCH_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// runc starts containers from a sealed copy of itself, for which `$ORIGIN` means nothing, so the
/// folder that a node has the libraries in is named too.
const RUNC_RUN_PATH: &str = "$ORIGIN/../lib:/usr/local/lib";
const SLIRP_ROOT: &str = "lib/slirp4netns";

pub(super) struct Assembler {
    pub conda: PathBuf,
    pub debian: PathBuf,
    pub arch: Arch,
    pub scratch: PathBuf,
    pub set: PathBuf,
}

impl Assembler {
    pub(super) fn run(&self, images: &[Image]) -> Result<()> {
        self.copy_programs()?;
        self.wrap_slirp4netns()?;
        let firewall = self.firewall_tools()?;
        firewall.write_folder(&self.set.join("iptables"))?;
        for image in images {
            self.build_image(image, &firewall).with_context(|| format!("could not build {}", image.reference))?;
        }
        Ok(())
    }

    fn copy_programs(&self) -> Result<()> {
        for path in ["bin/kubelet", "bin/kubectl", "bin/runc", "lib/libseccomp.so.2"] {
            self.copy(&self.conda.join(path), Path::new(path))?;
        }
        elf::set_run_path(&self.set.join("bin/runc"), RUNC_RUN_PATH)?;
        for path in ["bin/containerd", "bin/containerd-shim-runc-v2", "bin/ctr"] {
            self.copy(&self.debian.join("usr").join(path), Path::new(path))?;
        }
        for plugin in fs_err::read_dir(self.conda.join("lib/cni"))? {
            let plugin = plugin?;
            self.copy(&plugin.path(), &Path::new("cni").join(plugin.file_name()))?;
        }
        Ok(())
    }

    fn copy(&self, source: &Path, name: &Path) -> Result<()> {
        unpack::write_file(&self.set, name, fs_err::File::open(source)?.into_file(), true)
    }

    /// Debian 13's slirp4netns needs a newer C library than many hosts have, and a C library works only
    /// with its own loader. So the program in `bin` is a script that starts it through that loader.
    fn wrap_slirp4netns(&self) -> Result<()> {
        let (program, libraries) = ("usr/bin/slirp4netns", self.arch.library_folder());
        let mut tree = self.new_tree();
        tree.add_from_root(Path::new(program))?;
        let mut start = String::new();
        if let Some(loader) = Linkage::of(&self.debian.join(program))?.loader {
            // A process is listed under the name that it was started by.
            tree.add_link(
                "slirp4netns",
                Path::new(&libraries).join(Path::new(&loader).file_name().unwrap_or_default()),
            );
            start = format!(r#""$root/slirp4netns" --library-path "$root/{libraries}" "#);
        }
        tree.write_folder(&self.set.join(SLIRP_ROOT))?;
        let script = format!("#!/bin/sh\nroot=\"${{0%/*}}/../{SLIRP_ROOT}\"\nexec {start}\"$root/{program}\" \"$@\"\n");
        unpack::write_file(&self.set, Path::new("bin/slirp4netns"), script.as_bytes(), true)
    }

    /// iptables on the nftables back end, with nft and conntrack.
    fn firewall_tools(&self) -> Result<FileTree<'_>> {
        let mut tree = self.new_tree();
        for name in ["xtables-nft-multi", "nft", "conntrack"] {
            tree.add_from_root(&Path::new("usr/sbin").join(name))?;
        }
        let extensions = Path::new(&self.arch.library_folder()).join("xtables");
        for extension in fs_err::read_dir(self.debian.join(&extensions))? {
            tree.add_from_root(&extensions.join(extension?.file_name()))?;
        }
        for family in ["iptables", "ip6tables"] {
            for verb in ["", "-save", "-restore"] {
                tree.add_link(format!("usr/sbin/{family}{verb}"), "xtables-nft-multi");
            }
        }
        tree.add_data("etc/protocols")?;
        tree.add_data("etc/services")?;
        tree.add_folder("run");
        Ok(tree)
    }

    fn build_image(&self, image: &Image, firewall: &FileTree<'_>) -> Result<()> {
        let repository = image.repository_and_tag().0;
        let name = short_name(repository);
        let mut tree = if repository == KUBE_PROXY { firewall.clone() } else { self.new_tree() };
        let source = match repository {
            PAUSE => self.debian.join("usr/bin/catatonit"),
            ETCD => self.debian.join("usr/bin/etcd"),
            _ => self.conda.join("bin").join(name),
        };
        let base = Process { env: vec![SEARCH_PATH.into()], ..Process::default() };
        let (folder, process) = match repository {
            PAUSE => ("", Process { entrypoint: vec!["/pause", "-P"], user: Some("65535:65535"), ..base }),
            COREDNS => ("", Process { entrypoint: vec!["/coredns"], ..base }),
            _ => ("usr/local/bin", Process { cmd: vec![name], ..base }),
        };
        tree.add_program(Path::new(folder).join(name), &source)?;
        // As in upstream's image. It restores a snapshot.
        if repository == ETCD {
            tree.add_program(Path::new(folder).join("etcdctl"), &self.debian.join("usr/bin/etcdctl"))?;
        }
        FileTree::write_image(&[tree], &image.reference, process, &self.scratch, &self.set.join(&image.archive))
    }

    fn new_tree(&self) -> FileTree<'_> {
        FileTree::new(&self.debian, self.arch)
    }
}
