//! How a source's server is reached: with which login, trusting which CA, and at which addresses.

use std::path::PathBuf;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_api::addon::Credentials;
use careen_api::input::{decode, read_file};
use careen_components::remote::{AddressPolicy, Login, Remote, Url};
use careen_core::{Context, Failure, Result};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{FetchPolicy, read_object};
use crate::MAX_BYTES;
use crate::api::Api;
use crate::object::Fields;

pub(super) const HINT: &str = "check the address, and source.credentials if it is private";

#[derive(Clone, Default)]
pub(super) struct Access {
    pub policy: FetchPolicy,
    pub login: Option<Login>,
    pub authority: Option<Vec<u8>>,
    /// Logins by registry, in Docker's format.
    registries: Option<Value>,
}

impl Access {
    pub(super) fn anonymous(policy: FetchPolicy) -> Self {
        Self { policy, ..Self::default() }
    }

    pub(super) async fn of(credentials: Option<&Credentials>, policy: FetchPolicy, api: Option<&Api>) -> Result<Self> {
        match credentials {
            None => Ok(Self::anonymous(policy)),
            Some(Credentials { secret: Some(name), .. }) => {
                let secret = read_object(api, "Secret", name).await?;
                Self::from_secret(&secret, policy).with_context(|| format!("could not use the Secret {name}"))
            }
            Some(local) => Self::from_this_machine(local, policy).map_err(Failure::blame_input),
        }
    }

    fn from_secret(secret: &Value, policy: FetchPolicy) -> Result<Self> {
        let bytes = |key: &str| BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok();
        let text = |key: &str| bytes(key).map(|bytes| decode(key, bytes).map(|text| without_line_end(&text)));
        let (username, password) = (text("username").transpose()?, text("password").or(text("token")).transpose()?);
        let login = password.map(|password| Login { username, password });
        let registries = text(".dockerconfigjson").transpose()?.map(|json| serde_json::from_str(&json)).transpose()?;
        let authority = bytes("ca.crt");
        if login.is_none() && registries.is_none() && authority.is_none() {
            return Err(Failure::bad_input("it has none of the keys password, token, .dockerconfigjson and ca.crt"));
        }
        Ok(Self { policy, login, authority, registries })
    }

    fn from_this_machine(credentials: &Credentials, policy: FetchPolicy) -> Result<Self> {
        policy.require_local_files("source.credentials without a secret")?;
        let password = match (&credentials.password_file, &credentials.password_env) {
            (Some(file), _) => Some(read_file(file)?),
            (_, Some(name)) => {
                Some(std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?)
            }
            _ => None,
        };
        let login = password
            .map(|password| Login { username: credentials.username.clone(), password: without_line_end(&password) });
        Ok(Self {
            policy,
            login,
            authority: credentials.ca_file.as_ref().map(fs_err::read).transpose()?,
            registries: None,
        })
    }

    /// For a server that the source's own server names: it gets only the logins that are listed for it.
    pub(super) fn without_login(&self) -> Self {
        Self { login: None, ..self.clone() }
    }

    pub(super) fn remote(&self) -> Result<Remote> {
        let addresses = AddressPolicy { filter: self.policy.address_filter(), offline: self.policy.offline };
        Remote::new(self.authority.as_deref(), addresses, MAX_BYTES)
    }

    pub(super) async fn get(&self, url: &Url, with_login: bool) -> Result<Vec<u8>> {
        let content = self.remote()?.get(url, self.login.as_ref().filter(|_| with_login)).await;
        content.map_err(|failure| failure.hint(HINT))
    }

    /// The add-on's own login, or else what `docker login` or `helm registry login` left.
    pub(super) async fn registry_login(&self, host: &str) -> Option<Login> {
        let own = self.login.clone().or_else(|| listed_login(self.registries.as_ref()?, host));
        if own.is_some() || !self.policy.local_files {
            return own;
        }
        for path in login_files() {
            let Some(config) = read_file(&path).ok().and_then(|json| serde_json::from_str(&json).ok()) else {
                continue;
            };
            if let Some(login) = listed_login(&config, host) {
                return Some(login);
            } else if let Some(login) = ask_helper(&config, host).await {
                return Some(login);
            }
        }
        None
    }
}

fn without_line_end(text: &str) -> String {
    text.trim_end_matches(['\r', '\n']).to_owned()
}

fn login_files() -> Vec<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let home = std::env::home_dir().unwrap_or_default();
    let helm = variable("XDG_CONFIG_HOME").unwrap_or(home.join(".config")).join("helm/registry/config.json");
    vec![
        variable("HELM_REGISTRY_CONFIG").unwrap_or(helm),
        variable("DOCKER_CONFIG").unwrap_or(home.join(".docker")).join("config.json"),
    ]
}

/// Docker lists a registry by its host or by a URL, and Docker Hub under a name of its own.
fn entry_for<'a>(map: &'a Value, host: &str) -> Option<(&'a String, &'a Value)> {
    let unaliased =
        |host: &str| host.replace("registry-1.docker.io", "docker.io").replace("index.docker.io", "docker.io");
    let host_of = |key: &'a str| key.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or(key);
    map.entries().find(|(key, _)| unaliased(host_of(key)) == unaliased(host))
}

fn listed_login(config: &Value, host: &str) -> Option<Login> {
    let (_, entry) = entry_for(&config["auths"], host)?;
    let token = |key| Some(entry[key].text().to_owned()).filter(|token| !token.is_empty());
    if let Some(password) = token("identitytoken") {
        return Some(Login { username: Some(Login::IDENTITY_TOKEN.into()), password });
    }
    if let Some(password) = token("registrytoken") {
        return Some(Login { username: None, password });
    }
    let joined = String::from_utf8(BASE64_STANDARD.decode(entry["auth"].text()).ok()?).ok()?;
    let (username, password) = joined.split_once(':').or(entry["username"].as_str().zip(entry["password"].as_str()))?;
    Some(Login { username: Some(username.into()), password: password.into() })
}

async fn ask_helper(config: &Value, host: &str) -> Option<Login> {
    let stored = || Some((entry_for(&config["auths"], host)?.0, config.get("credsStore")?));
    let (server, helper) = entry_for(&config["credHelpers"], host).or_else(stored)?;
    let mut command = Command::new(format!("docker-credential-{}", helper.text()));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().ok()?;
    child.stdin.take()?.write_all(server.as_bytes()).await.ok()?;
    let answer: Value = serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    Some(Login { username: Some(answer["Username"].as_str()?.into()), password: answer["Secret"].as_str()?.into() })
}
