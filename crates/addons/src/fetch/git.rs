//! One commit of a repository, by the system's git.

use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_api::addon::Git;
use careen_components::remote::{Login, Url, allowed_addresses, require_loopback};
use careen_components::run_program;
use careen_core::{Context, Failure, Result};
use itertools::Itertools;
use tokio::process::Command;

use super::credentials::{Access, HINT};
use super::{FetchPolicy, parse_url, private_folder};

/// Gives the commit's ID.
pub(super) async fn check_out(repository: &Git, access: &Access, into: &Path) -> Result<String> {
    let Git { url, reference, commit } = repository;
    let scratch = private_folder()?;
    let settings = settings(url, access, scratch.path()).await?;
    let git = |arguments: &[&str]| {
        let mut command = command(access.policy, &settings, scratch.path());
        command.env("GIT_DIR", scratch.path().join("git")).env("GIT_WORK_TREE", into).args(arguments);
        async move { run_program(&mut command).await }
    };
    git(&["init", "--quiet", "--template="])
        .await
        .map_err(|failure| failure.hint("git sources need git on the PATH"))?;

    if access.policy.offline {
        // As the user's configuration rewrites it.
        host_of(git(&["ls-remote", "--get-url", "--", url]).await?.trim())
            .map_or(Ok(()), |host| require_loopback(&host))?;
    }
    let wanted = reference.as_deref().or(commit.as_deref()).unwrap_or("HEAD");
    let mut revision = "FETCH_HEAD";
    if git(&["fetch", "--quiet", "--no-tags", "--depth=1", "--", url, wanted]).await.is_err() {
        // Some servers give out neither a single commit nor a shallow history.
        let mut fetch = vec!["fetch", "--quiet", "--", url];
        match (reference, commit) {
            (None, Some(commit)) => {
                fetch.extend(["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"]);
                revision = commit;
            }
            _ => fetch.push(wanted),
        }
        git(&fetch).await.map_err(|failure| failure.hint(HINT))?;
    }
    let found = git(&["rev-parse", "--verify", &format!("{revision}^{{commit}}")]).await;
    let found = found.with_context(|| format!("the repository has no commit {wanted}"))?.trim().to_owned();
    if let Some(pinned) = commit.as_ref().filter(|pinned| **pinned != found) {
        let failure = Failure::new(format!("{wanted} is at the commit {found}, and the add-on is pinned to {pinned}"));
        return Err(failure.hint("if you trust the new commit, pin that; to stay at the old one, leave out the ref"));
    }
    git(&["checkout", "--quiet", "--force", "--detach", &found]).await?;
    Ok(found)
}

/// `None` for a folder of this machine.
fn host_of(repository: &str) -> Option<String> {
    if repository.contains("://") {
        let url = Url::parse(repository);
        return url.map_or(Some(repository.into()), |url| url.host_str().map(Into::into));
    }
    let (login, _) = repository.split_once(':').filter(|(login, _)| !login.contains('/'))?;
    login.rsplit('@').next().map(Into::into)
}

async fn settings(url: &str, access: &Access, scratch: &Path) -> Result<Vec<(String, String)>> {
    let fixed =
        [("core.hooksPath", "/dev/null"), ("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "30"), ("gc.auto", "0")];
    let mut settings: Vec<(String, String)> = fixed.map(|(key, value)| (key.into(), value.into())).into();
    if let Some(Login { username, password }) = &access.login {
        let value = match username {
            Some(username) => format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))),
            None => format!("Bearer {password}"),
        };
        settings.push((format!("http.{url}.extraHeader"), format!("authorization: {value}")));
    }
    if let Some(pem) = &access.authority {
        fs_err::write(scratch.join("ca.crt"), pem)?;
    }
    if !access.policy.is_trusted() && !url.starts_with("https://") && !url.starts_with("http://") {
        return Err(Failure::bad_input("a git source must be an https:// or http:// URL here"));
    }
    let filter = access.policy.address_filter();
    // After a redirect git would send the header to the new host, whose address is unchecked too.
    if filter.is_some() || access.login.is_some() || access.policy.offline {
        settings.push(("http.followRedirects".into(), "false".into()));
    }
    if let Some(filter) = filter {
        let url = parse_url(url)?;
        let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
        if access.policy.offline {
            require_loopback(host)?;
        }
        let addresses = allowed_addresses(host, filter).await?;
        let addresses = addresses.iter().map(|address| address.to_string().trim_end_matches(":0").to_owned()).join(",");
        settings.push(("http.curloptResolve".into(), format!("{host}:{port}:{addresses}")));
    }
    Ok(settings)
}

/// The settings go by the environment, where other users cannot read a password.
fn command(policy: FetchPolicy, settings: &[(String, String)], scratch: &Path) -> Command {
    let mut command = Command::new("git");
    if !policy.local_files {
        let is_about_the_network = |name: &str| name == "PATH" || name.to_uppercase().ends_with("_PROXY");
        let kept = std::env::vars_os().filter(|(name, _)| is_about_the_network(&name.to_string_lossy()));
        command.env_clear().envs(kept).env("HOME", scratch).env("GIT_CONFIG_NOSYSTEM", "1");
    }
    // These are set when careen runs in a hook of another repository.
    command.env_remove("GIT_INDEX_FILE").env_remove("GIT_OBJECT_DIRECTORY").env_remove("GIT_COMMON_DIR");
    let protocols = if policy.is_trusted() { "file:git:http:https:ssh" } else { "http:https" };
    command.env("GIT_ALLOW_PROTOCOL", protocols).env("GIT_TERMINAL_PROMPT", "0").envs(policy.proxy_variables());
    if scratch.join("ca.crt").exists() {
        command.env("GIT_SSL_CAINFO", scratch.join("ca.crt"));
    }
    command.env("GIT_CONFIG_COUNT", settings.len().to_string());
    for (index, (key, value)) in settings.iter().enumerate() {
        command.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}
