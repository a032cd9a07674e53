//! careen as a container image, with the programs that it runs. It is put together from this machine's files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use careen_api::KubernetesVersion;
use careen_core::{OutputFile, Reporter, Result};
use tokio::process::Command;

use crate::arch::Arch;
use crate::file_tree::FileTree;
use crate::hosting::{self, CACHE};
use crate::image_archive::qualify;
use crate::oci::Process;
use crate::{Cache, Program, blocking, run_program};

/// Debian's comes first, and is where the image has it too.
const CA_BUNDLES: [&str; 4] = [
    "etc/ssl/certs/ca-certificates.crt",
    "etc/pki/tls/certs/ca-bundle.crt",
    "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "etc/ssl/ca-bundle.pem",
];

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
    let mut sets = Vec::new();
    for version in hosted.iter().collect::<BTreeSet<_>>() {
        let set = cache.ensure(version, reporter).await?;
        cache.verify(&set, reporter).await?;
        sets.push(set);
    }
    let mut programs = vec![(PathBuf::from("usr/local/bin/careen"), std::env::current_exe()?)];
    for program in [Program::Helm, Program::Kustomize] {
        let path = cache.program(program, reporter).await?;
        programs.push((Path::new(CACHE).join(path.strip_prefix(cache.root())?), path));
    }
    match git().await {
        Ok(git) => programs.extend(git),
        Err(failure) => reporter.warn(format!("the image has no git, so it cannot fetch git sources: {failure}")),
    }
    let bundles: Vec<_> = CA_BUNDLES.into_iter().filter(|path| Path::new("/").join(path).is_file()).collect();
    if bundles.is_empty() {
        reporter.warn("this machine has no CA bundle, so the image trusts no server");
    }

    let step = reporter.start("image", format!("Writing {reference}"));
    let (name, output) = (reference.clone(), output.to_owned());
    blocking(move || {
        let mut tree = FileTree::new(Path::new("/"), Arch::host()?);
        programs.iter().try_for_each(|(path, source)| tree.add_program(path, source))?;
        bundles.iter().try_for_each(|bundle| tree.add_data(bundle))?;
        let mut layers = hosting::layers(&sets, Arch::host()?)?;
        layers.push(tree);
        let search_path = if sets.is_empty() { "PATH=/usr/local/bin" } else { "PATH=/usr/local/bin:/usr/bin" };
        let trusted = bundles.first().map(|bundle| format!("SSL_CERT_FILE=/{bundle}"));
        let environment = [search_path.into(), "HOME=/tmp".into(), format!("CAREEN_CACHE=/{CACHE}")];
        let env = environment.into_iter().chain(trusted).collect();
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
async fn git() -> Result<Vec<(PathBuf, PathBuf)>> {
    let helpers = run_program(Command::new("git").arg("--exec-path").env_remove("GIT_EXEC_PATH")).await?;
    let helpers = Path::new(helpers.trim());
    let mut programs = vec![("usr/local/bin/git".into(), fs_err::canonicalize(helpers.join("git"))?)];
    for helper in ["git-remote-http", "git-remote-https"].map(|name| helpers.join(name)) {
        programs.push((helper.strip_prefix("/")?.to_owned(), fs_err::canonicalize(&helper)?));
    }
    Ok(programs)
}
