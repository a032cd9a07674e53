//! containerd's configuration on a node: registries and their credentials.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::SocketAddr;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_api::cluster::Registry;
use careen_api::input::decode;
use careen_cluster::loopback;
use careen_core::{Context, Result};
use careen_kubeadm::containerd::{CONFIG, Config, HOSTS_FOLDER, Major, quoted};
use http::Uri;

use super::containerd_patches::{Tls, format_for, patched};
use super::proxy::Proxy;
use crate::inventory::BootSettings;

/// A user name and a password for each host.
type Logins = BTreeMap<String, (String, String)>;

/// Paths on the node and their content. `read` fetches the files that the registries name.
pub(crate) fn files(
    major: Major,
    pause_image: &str,
    settings: &BootSettings,
    read: impl Fn(&Path) -> std::io::Result<Vec<u8>>,
) -> Result<Vec<(String, String)>> {
    let read = |path: &Path| Ok(decode(&path.display().to_string(), read(path)?)?);
    // The cluster's processes must not outrank the user's own when memory runs out.
    let mut config = Config { pause_image: Some(pause_image), restricts_oom_score: true, is_local_node: true }
        .render(format_for(major, settings));
    let logins = logins(&settings.registries, read)?;
    // containerd 2 is dropping logins from its configuration. Only it passes a host's headers on to a token service.
    let (in_config, in_headers) = if major == Major::One { (logins, Logins::new()) } else { (Logins::new(), logins) };
    for (host, (username, password)) in &in_config {
        writeln!(config, "\n[plugins.\"io.containerd.grpc.v1.cri\".registry.configs.{}.auth]", quoted(host))?;
        writeln!(config, "username = {}\npassword = {}", quoted(username), quoted(password))?;
    }
    let header = |host: Option<String>| {
        let (username, password) = in_headers.get(&host?)?;
        let login = BASE64_STANDARD.encode(format!("{username}:{password}"));
        Some(format!("header = {{ Authorization = \"Basic {login}\" }}\n"))
    };

    let (config, mut tls) = patched(config, settings)?;
    let mut registries = settings.registries.clone();
    let unlisted = tls.keys().filter(|host| settings.registries.iter().all(|registry| registry.name != **host));
    registries.extend(unlisted.map(|host| Registry { name: host.clone(), ..Registry::default() }));
    let folder = |name: &str| format!("{HOSTS_FOLDER}/{}", folder_name(name));
    let mut files = Vec::new();
    for registry in &registries {
        let own = tls.entry(registry.name.clone()).or_default();
        own.insecure_skip_verify |= registry.insecure_skip_verify;
        if let Some(file) = &registry.ca_file {
            let ca = own.ca_file.insert(format!("{}/ca.crt", folder(&registry.name))).clone();
            files.push((ca, read(file).with_context(|| format!("could not read the CA of {}", registry.name))?));
        }
    }
    let trust_in = |host: Option<String>| Some(trust(tls.get(&host?)?)).filter(|lines| !lines.is_empty());
    for registry in &registries {
        let trust = trust_in(Some(registry.name.clone())).unwrap_or_default();
        let mut hosts = trust.clone() + &header(Some(own_host(registry))).unwrap_or_default();
        if loopback::address(&registry.name).is_some() && trust.is_empty() {
            // containerd assumes plain HTTP for these only while they have no file of their own.
            writeln!(hosts, "server = {}", quoted(&format!("http://{}", registry.name)))?;
        }
        // Most releases of containerd 1.7 ignore a file that lacks this table.
        hosts.push_str("[host]\n");
        for mirror in &registry.mirrors {
            let header = header(host_of(mirror)).unwrap_or_default();
            let trust = trust_in(host_of(mirror)).unwrap_or_else(|| trust.clone());
            writeln!(hosts, "\n[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{trust}{header}", quoted(mirror))?;
        }
        files.push((format!("{}/hosts.toml", folder(&registry.name)), hosts));
    }
    files.push((CONFIG.to_owned(), config));
    Ok(files)
}

pub(crate) fn folder_name(registry: &str) -> &str {
    if registry == Registry::ANY { "_default" } else { registry }
}

fn trust(tls: &Tls) -> String {
    let client = tls.cert_file.as_ref().map(|certificate| [certificate, tls.key_file.as_ref().unwrap_or(certificate)]);
    let lines = [
        tls.ca_file.as_ref().map(|file| format!("ca = {}\n", quoted(file))),
        client.map(|pair| format!("client = [[{}]]\n", pair.map(|file| quoted(file)).join(", "))),
        tls.insecure_skip_verify.then(|| "skip_verify = true\n".to_owned()),
    ];
    lines.into_iter().flatten().collect()
}

/// A login is for the mirrors if there are any, so that a private mirror's password is never sent to the public
/// registry behind it.
fn logins(registries: &[Registry], read: impl Fn(&Path) -> Result<String>) -> Result<Logins> {
    let mut logins = Logins::new();
    for registry in registries {
        let (Some(username), Some(file)) = (&registry.username, &registry.password_file) else { continue };
        let password = read(file).with_context(|| format!("could not read the password for {}", registry.name))?;
        let password = password.trim_end_matches(['\r', '\n']);
        let own = registry.mirrors.is_empty().then(|| own_host(registry));
        for host in registry.mirrors.iter().filter_map(|url| host_of(url)).chain(own) {
            logins.entry(host).or_insert_with(|| (username.clone(), password.to_owned()));
        }
    }
    Ok(logins)
}

fn own_host(registry: &Registry) -> String {
    if registry.name == "docker.io" { "registry-1.docker.io".to_owned() } else { registry.name.clone() }
}

fn host_of(url: &str) -> Option<String> {
    Some(url.parse::<Uri>().ok()?.authority()?.to_string())
}

/// The registries, mirrors and proxies that are on the host's loopback.
pub(crate) fn loopback_endpoints(registries: &[Registry], proxy: &Proxy) -> Vec<SocketAddr> {
    loopback::endpoints(registries, proxy.urls())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn registries() -> Vec<Registry> {
        let private = |name: &str, mirrors: &[&str]| Registry {
            name: name.into(),
            mirrors: mirrors.iter().map(|url| (*url).into()).collect(),
            username: Some("ci".into()),
            password_file: Some("password".into()),
            ..Default::default()
        };
        vec![
            private("docker.io", &["http://127.0.0.1:5000"]),
            private("quay.io", &["http://127.0.0.1:5000"]),
            Registry { ca_file: Some("ca".into()), ..private("images.example:8443", &[]) },
            Registry { name: "localhost:5001".into(), ..Default::default() },
        ]
    }

    #[test]
    fn passwords_stay_text_and_go_only_to_mirrors() {
        let read = |path: &Path| Ok(if path == Path::new("ca") { "PEM\n" } else { "\u{feff}a\"]\n[b\\\r\n" }.into());
        for (name, major) in [("containerd_1", Major::One), ("containerd_2", Major::Two)] {
            let mut settings = BootSettings::default();
            settings.registries = registries();
            insta::assert_snapshot!(
                name,
                listed(files(major, "registry.k8s.io/pause:3.10.1", &settings, read).unwrap())
            );
        }
    }

    fn listed(files: Vec<(String, String)>) -> String {
        files.iter().map(|(path, content)| format!("==> {path}\n{content}")).collect()
    }

    #[test]
    fn patches_for_kind_s_file_apply_and_their_tls_goes_to_the_hosts() {
        let mut settings = BootSettings::default();
        settings.registries =
            vec![Registry { name: "*".into(), mirrors: vec!["https://m.example".into()], ..Default::default() }];
        let patch = r#"
            [plugins."io.containerd.grpc.v1.cri"]
            containerd.runtimes.crun = { runtime_type = "io.containerd.runc.v2", options.SystemdCgroup = true }
            registry.config_path = "/own"
            registry.configs."m.example".tls = { ca_file = "/ca", cert_file = "/crt", key_file = "/key" }"#;
        settings.containerd_patches = vec![patch.into(), "version = 1\nroot = '/passed-over'".into()];
        let operations = "[{op: replace, path: /debug/level, value: warn}, {op: remove, path: /disabled_plugins}, {op: remove, path: /absent}]";
        settings.containerd_json_patches = vec![operations.into()];
        insta::assert_snapshot!("patched", listed(files(Major::Two, "pause", &settings, |_| Ok(Vec::new())).unwrap()));
    }

    #[test]
    fn only_loopback_endpoints_are_shared_with_the_node() {
        let proxy =
            Proxy::from_variables(|name| (name == "https_proxy").then(|| "http://user:secret@[::1]:3128".to_owned()));
        let endpoints: Vec<_> = loopback_endpoints(&registries(), &proxy).iter().map(ToString::to_string).collect();
        assert_eq!(endpoints, ["127.0.0.1:5000", "127.0.0.1:5001", "[::1]:3128"]);
    }
}
