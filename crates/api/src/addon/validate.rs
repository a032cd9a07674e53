//! The rules for an `Addon` that its schema cannot express.

use std::path::{Component, Path, PathBuf};

use super::{Addon, Credentials, Git, Location, ObjectName, Source};
use crate::Problems;
use crate::check::names::{self, require};
use crate::check::{Findings, Kind, paths};

/// Helm's limit for a release, which leaves charts room for their suffixes.
const LONGEST_NAME: usize = 53;

pub fn validate_name(name: &str) -> Result<(), String> {
    names::dns_label(name, LONGEST_NAME)
}

impl Addon {
    /// Checks an add-on that came from no file. It looks at no path.
    pub fn validate(&self) -> Result<(), Problems> {
        let mut findings = Findings::default();
        check(self, findings.about(Kind::Addon));
        findings.finish().map(drop)
    }
}

pub(super) fn check(Addon { name, spec, .. }: &Addon, findings: &mut Findings) {
    findings.check("metadata.name", validate_name(name));
    findings.check("spec.namespace", names::dns_label(spec.namespace(), 63));
    check_source(&spec.source, findings);
    findings.check("spec.serviceAccount", spec.service_account.as_ref().map_or(Ok(()), object_name));
    for (index, other) in spec.depends_on.iter().enumerate() {
        findings.check(format!("spec.dependsOn[{index}]"), validate_name(other));
    }
    let render = &spec.render;
    if [render.plain.is_some(), render.kustomize.is_some(), render.helm.is_some()].iter().filter(|set| **set).count()
        > 1
    {
        findings.error("spec.render", "takes only one of plain, kustomize and helm");
    }
    if let Some(helm) = &render.helm {
        findings.check("spec.render.helm.releaseName", helm.release_name.as_deref().map_or(Ok(()), validate_name));
        if !helm.values.is_null() && !helm.values.is_object() {
            findings.error("spec.render.helm.values", "expected a map");
        }
    }
}

fn check_source(source: &Source, findings: &mut Findings) {
    match source.location() {
        Err(message) => findings.error("spec.source", message),
        Ok(Location::Url(url)) => findings.check("spec.source.url", web_address(url)),
        Ok(Location::Oci(reference)) => findings.check("spec.source.oci", oci_address(reference)),
        Ok(Location::Git(git)) => check_git(git, findings),
        Ok(Location::HelmRepository(repository)) => {
            let check = if repository.url.starts_with("oci") { oci_address } else { web_address };
            findings.check("spec.source.helmRepository.url", check(&repository.url));
        }
        Ok(Location::ConfigMap(name)) => findings.check("spec.source.configMap", object_name(name)),
        Ok(Location::Secret(name)) => findings.check("spec.source.secret", object_name(name)),
        Ok(Location::Path(_) | Location::Inline(_)) => {}
    }
    let stays_inside =
        |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if source.sub_path.as_deref().is_some_and(|path| !stays_inside(path)) {
        findings.error("spec.source.subPath", "must be relative, without \"..\"");
    }
    match &source.digest {
        Some(_) if source.git.is_some() => findings.error("spec.source.digest", "a git source is pinned by git.commit"),
        Some(digest) if !digest.strip_prefix("sha256:").is_some_and(|hex| hex.len() == 64 && is_hex(hex)) => {
            findings.error("spec.source.digest", format!("{digest:?} is not sha256: and 64 lower-case hex digits"));
        }
        _ => {}
    }
    if let Some(credentials) = &source.credentials {
        findings.check("spec.source.credentials", check_credentials(credentials));
    }
}

fn check_credentials(credentials: &Credentials) -> Result<(), String> {
    let Credentials { secret, username, password_file, password_env, ca_file } = credentials;
    let passwords = usize::from(password_file.is_some()) + usize::from(password_env.is_some());
    require(passwords < 2, || "takes only one of passwordFile and passwordEnv".into())?;
    require(username.is_none() || passwords == 1, || "username needs passwordFile or passwordEnv".into())?;
    require(secret.is_none() || (passwords == 0 && ca_file.is_none()), || "secret takes no other field".into())?;
    secret.as_ref().map_or(Ok(()), object_name)
}

fn check_git(git: &Git, findings: &mut Findings) {
    let is_word = |text: &str| !text.is_empty() && !text.starts_with('-') && !text.contains(char::is_control);
    if git.url.starts_with("http") {
        findings.check("spec.source.git.url", web_address(&git.url));
    } else if !is_word(&git.url) {
        findings.error("spec.source.git.url", format!("{:?} is not a repository's address", git.url));
    }
    if let Some(reference) = git.reference.as_ref().filter(|name| !is_word(name) || name.contains([':', '*', ' '])) {
        findings.error("spec.source.git.ref", format!("{reference:?} is not the name of a branch or a tag"));
    }
    if let Some(commit) = git.commit.as_ref().filter(|commit| !is_commit(commit)) {
        findings.error("spec.source.git.commit", format!("{commit:?} is not a full commit ID of 40 hex digits"));
    }
}

pub(super) fn is_commit(text: &str) -> bool {
    text.len() == 40 && is_hex(text)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn object_name(name: &ObjectName) -> Result<(), String> {
    name.to_string().parse::<ObjectName>().map(drop)
}

/// Only the host is checked: a path may hold `@`, as those of CDNs do.
fn web_address(url: &str) -> Result<(), String> {
    let host_end = url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at);
    names::http_url(&url[..host_end])
}

fn oci_address(reference: &str) -> Result<(), String> {
    let rest = reference.strip_prefix("oci://").or(reference.strip_prefix("oci+http://")).unwrap_or(reference);
    let host = rest.split('/').next().unwrap_or(rest);
    require(!host.contains('@'), || "an address may not hold a user or a password".into())?;
    names::endpoint(host).map(drop).map_err(|_| format!("{reference:?} is not of the form oci://HOST/REPOSITORY"))
}

/// Makes the add-on's paths absolute, starting from its file's folder.
pub(super) fn resolve_paths(addon: &mut Addon, folder: &Path, findings: &mut Findings) {
    let mut resolve = |path: Option<&mut PathBuf>, field: &str, may_be_folder: bool| {
        if let Some(path) = path {
            let found = paths::find(path, &[folder.to_owned()], may_be_folder);
            findings.check(format!("spec.{field}"), found.map(|found| *path = found));
        }
    };
    let source = &mut addon.spec.source;
    resolve(source.path.as_mut(), "source.path", true);
    if let Some(credentials) = &mut source.credentials {
        resolve(credentials.password_file.as_mut(), "source.credentials.passwordFile", false);
        resolve(credentials.ca_file.as_mut(), "source.credentials.caFile", false);
    }
    for (index, file) in addon.spec.render.helm.iter_mut().flat_map(|helm| &mut helm.values_files).enumerate() {
        resolve(Some(file), &format!("render.helm.valuesFiles[{index}]"), false);
    }
    if let Some(git) = source.git.as_mut().filter(|git| git.url.starts_with('.')) {
        let mut path = PathBuf::from(&git.url);
        resolve(Some(&mut path), "source.git.url", true);
        git.url = path.display().to_string();
    }
}
