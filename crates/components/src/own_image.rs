//! careen as a container image, with the programs that it runs. It is put together from this machine's files, as far
//! as those run where the image will.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use careen_api::KubernetesVersion;
use careen_core::{Failure, OutputFile, Reporter, Result};
use tokio::process::Command;

use crate::arch::Arch;
use crate::file_tree::FileTree;
use crate::hosting::{self, CACHE};
use crate::image_archive::qualify;
use crate::oci::Process;
use crate::{Cache, Program, blocking, run_program};

/// Where an image has the CAs that it trusts.
pub const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Those of this machine's files or keychain, as PEM.
pub fn trusted_authorities() -> String {
    let authorities = rustls_native_certs::load_native_certs().certs;
    pem::encode_many(&Vec::from_iter(authorities.iter().map(|der| pem::Pem::new("CERTIFICATE", der.to_vec()))))
}

/// Writes an OCI archive of the running program, and gives the image's full name. The same files give the same bytes.
///
/// With any `hosted` version, a privileged container of it can run local clusters, and those versions with no network.
pub async fn build_own_image(
    cache: &Cache,
    name: &str,
    hosted: &[KubernetesVersion],
    output: &Path,
    reporter: &Reporter,
) -> Result<String> {
    let reference = qualify(name)?;
    let arch = cache.arch()?;
    let (cache, mut sets) = (&cache.for_linux(arch.name)?, Vec::new());
    if !arch.runs_here() && !hosted.is_empty() {
        return Err(Failure::bad_input("an image that hosts clusters needs Linux to build"));
    }
    for version in hosted.iter().collect::<BTreeSet<_>>() {
        let set = cache.ensure(version, reporter).await?;
        cache.verify(&set, reporter).await?;
        sets.push(set);
    }
    let mut programs = vec![(PathBuf::from("usr/local/bin/careen"), cache.linux_careen(reporter).await?)];
    for program in [Program::Helm, Program::Kustomize] {
        let path = cache.program(program, reporter).await?;
        programs.push((Path::new(CACHE).join(path.strip_prefix(cache.root())?), path));
    }
    match git(arch).await {
        Ok(git) => programs.extend(git),
        Err(failure) => reporter.warn(format!("the image has no git, so it cannot fetch git sources: {failure}")),
    }
    let authorities = trusted_authorities();
    if authorities.is_empty() {
        reporter.warn("this machine trusts no CA, so the image trusts no server");
    }

    let step = reporter.start("image", format!("Writing {reference}"));
    let (name, output) = (reference.clone(), output.to_owned());
    blocking(move || {
        let (mut tree, bundle) = (FileTree::new(Path::new("/"), arch), tempfile::NamedTempFile::new()?);
        programs.iter().try_for_each(|(path, source)| tree.add_program(path, source))?;
        fs_err::write(bundle.path(), authorities)?;
        tree.add_file(CA_BUNDLE.trim_start_matches('/'), bundle.path(), false);
        let mut layers = hosting::layers(&sets, arch)?;
        layers.push(tree);
        let search_path = if sets.is_empty() { "PATH=/usr/local/bin" } else { "PATH=/usr/local/bin:/usr/bin" };
        let (trusted, cache) = (format!("SSL_CERT_FILE={CA_BUNDLE}"), format!("CAREEN_CACHE=/{CACHE}"));
        let env = vec![search_path.into(), "HOME=/tmp".into(), cache, trusted];
        let process =
            Process { entrypoint: vec!["/usr/local/bin/careen"], cmd: vec![], user: Some("65532:65532"), env };
        let output = OutputFile::create(&output)?;
        let scratch = tempfile::Builder::new().prefix(".careen-").tempdir_in(output.scratch_folder())?;
        FileTree::write_image(&layers, &name, process, scratch.path(), output.draft().path())?;
        output.publish(0o644)
    })
    .await?;
    step.finish();
    Ok(reference)
}

/// git, and its helpers for HTTP at the path that it was built to look in.
async fn git(arch: Arch) -> Result<Vec<(PathBuf, PathBuf)>> {
    if !arch.runs_here() {
        return Err(Failure::new(format!("this machine's is not for linux/{}", arch.name)));
    }
    let helpers = run_program(Command::new("git").arg("--exec-path").env_remove("GIT_EXEC_PATH")).await?;
    let helpers = Path::new(helpers.trim());
    let mut programs = vec![("usr/local/bin/git".into(), fs_err::canonicalize(helpers.join("git"))?)];
    for helper in ["git-remote-http", "git-remote-https"].map(|name| helpers.join(name)) {
        programs.push((helper.strip_prefix("/")?.to_owned(), fs_err::canonicalize(&helper)?));
    }
    Ok(programs)
}
