//! containerd's configuration on a node: registries, their credentials, and proxies.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use careen_api::cluster::{NODE_SUBNET, Registry};
use careen_runtime::{Context, Result};
use http::Uri;

pub(crate) const HOSTS_FOLDER: &str = "/etc/containerd/certs.d";
pub(crate) const CONFIG: &str = "/etc/containerd/config.toml";
const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

/// Paths on the node and their content. `read` fetches the files that the registries name.
pub(crate) fn files(
    pause_image: &str,
    registries: &[Registry],
    read: impl Fn(&Path) -> std::io::Result<String>,
) -> Result<Vec<(String, String)>> {
    let mut config = format!(
        r#"version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = {pause}
# The cluster's processes must not outrank the user's own when memory runs out.
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/opt/cni/bin", conf_dir = "/etc/cni/net.d" }}

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "{HOSTS_FOLDER}"
"#,
        pause = quoted(pause_image),
    );
    let mut files = Vec::new();
    let mut have_credentials = Vec::new();
    for registry in registries {
        let folder = format!("{HOSTS_FOLDER}/{}", registry.name);
        let mut trust = String::new();
        if let Some(file) = &registry.ca_file {
            let ca = format!("{folder}/ca.crt");
            writeln!(trust, "ca = {}", quoted(&ca))?;
            files.push((ca, read(file).with_context(|| format!("could not read the CA of {}", registry.name))?));
        }
        if registry.insecure_skip_verify {
            trust.push_str("skip_verify = true\n");
        }
        let mut hosts = trust.clone();
        if is_loopback(&registry.name).is_some() && trust.is_empty() {
            // containerd assumes plain HTTP for these only while they have no file of their own.
            writeln!(hosts, "server = {}", quoted(&format!("http://{}", registry.name)))?;
        }
        for mirror in &registry.mirrors {
            writeln!(hosts, "\n[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n{trust}", quoted(mirror))?;
        }
        files.push((format!("{folder}/hosts.toml"), hosts));

        let (Some(username), Some(file)) = (&registry.username, &registry.password_file) else { continue };
        let password = read(file).with_context(|| format!("could not read the password for {}", registry.name))?;
        let password = password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        for host in credential_hosts(registry) {
            // TOML refuses a table that is given twice, and one mirror can serve several registries.
            if !have_credentials.contains(&host) {
                writeln!(config, "\n[plugins.\"io.containerd.grpc.v1.cri\".registry.configs.{}.auth]", quoted(&host))?;
                writeln!(config, "username = {}\npassword = {}", quoted(username), quoted(password))?;
                have_credentials.push(host);
            }
        }
    }
    files.push((CONFIG.to_owned(), config));
    Ok(files)
}

/// The mirrors if there are any, so that a private mirror's password is never sent to the public registry behind it.
fn credential_hosts(registry: &Registry) -> Vec<String> {
    match registry.mirrors.as_slice() {
        [] if registry.name == "docker.io" => vec!["registry-1.docker.io".to_owned()],
        [] => vec![registry.name.clone()],
        mirrors => mirrors.iter().filter_map(|url| Some(url.parse::<Uri>().ok()?.authority()?.to_string())).collect(),
    }
}

/// JSON's string syntax is valid TOML, except that TOML also wants DEL escaped.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

/// The user's proxy settings, under their upper-case names.
pub(crate) fn proxy_environment(lookup: impl Fn(&str) -> Option<String>) -> Vec<(String, String)> {
    let value = |name: &str| {
        [name.to_owned(), name.to_lowercase()].iter().find_map(|name| lookup(name).filter(|value| !value.is_empty()))
    };
    let [http, https, exceptions] = PROXY_VARIABLES.map(value);
    let exceptions = (http.is_some() || https.is_some())
        .then(|| exceptions.into_iter().chain([NODE_SUBNET.to_string()]).collect::<Vec<_>>().join(","));
    PROXY_VARIABLES
        .iter()
        .zip([http, https, exceptions])
        .filter_map(|(name, value)| Some(((*name).to_owned(), value?)))
        .collect()
}

/// The registries, mirrors and proxies that are on the host's loopback.
pub(crate) fn loopback_endpoints(registries: &[Registry], proxy_environment: &[(String, String)]) -> Vec<SocketAddr> {
    let registries = registries.iter().flat_map(|registry| registry.mirrors.iter().chain([&registry.name]));
    let proxies = proxy_environment.iter().filter(|(name, _)| name != "NO_PROXY").map(|(_, url)| url);
    let mut endpoints: Vec<_> = registries.chain(proxies).filter_map(|url| is_loopback(url)).collect();
    endpoints.sort();
    endpoints.dedup();
    endpoints
}

fn is_loopback(url_or_host: &str) -> Option<SocketAddr> {
    let url: Uri = url_or_host.parse().ok()?;
    let address = match url.host()?.trim_matches(['[', ']']) {
        "localhost" => IpAddr::from(Ipv4Addr::LOCALHOST),
        literal => literal.parse().ok().filter(IpAddr::is_loopback)?,
    };
    Some(SocketAddr::new(address, url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 })))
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
        let read =
            |path: &Path| Ok(if path == Path::new("ca") { "PEM\n" } else { "\u{feff}a\"]\n[b\\\r\n" }.to_owned());
        let files = files("registry.k8s.io/pause:3.10.1", &registries(), read).unwrap();
        insta::assert_snapshot!(
            files.iter().map(|(path, content)| format!("==> {path}\n{content}")).collect::<String>()
        );
    }

    #[test]
    fn only_loopback_endpoints_are_shared_with_the_node() {
        let proxy =
            proxy_environment(|name| (name == "https_proxy").then(|| "http://user:secret@[::1]:3128".to_owned()));
        assert_eq!(proxy[1], ("NO_PROXY".to_owned(), "10.213.0.0/24".to_owned()));
        let endpoints: Vec<_> = loopback_endpoints(&registries(), &proxy).iter().map(ToString::to_string).collect();
        assert_eq!(endpoints, ["127.0.0.1:5000", "127.0.0.1:5001", "[::1]:3128"]);
    }
}
