//! containerd's `config.toml`, in the format of the containerd that will read it.

/// The CRI plugin of containerd 1 became several in containerd 2, and its settings moved with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Major {
    One,
    Two,
}

impl Major {
    /// Takes a release's or a package's version, or what `containerd --version` prints.
    pub fn of(version: &str) -> Self {
        let major = |word: &str| word.trim_start_matches('v').split_once('.')?.0.rsplit(':').next()?.parse().ok();
        if version.split_whitespace().find_map(major) >= Some(2u32) { Self::Two } else { Self::One }
    }
}

pub const CONFIG: &str = "/etc/containerd/config.toml";
/// It has a folder for each registry, with a `hosts.toml`.
pub const HOSTS_FOLDER: &str = "/etc/containerd/certs.d";

pub struct Config<'a> {
    pub pause_image: Option<&'a str>,
    /// No container gets a lower score than containerd has.
    pub restricts_oom_score: bool,
    /// A local node has no systemd, and may not load profiles into the host's AppArmor.
    pub is_local_node: bool,
}

impl Config<'_> {
    pub fn render(&self, major: Major) -> String {
        let (on_host, pause) = (!self.is_local_node, self.pause_image.map(quoted));
        // The ports and ping are containerd 2's defaults, which pods have come to rely on.
        let runtime = format!(
            "restrict_oom_score_adj = {}\ndisable_apparmor = {}\n\
             enable_unprivileged_ports = true\nenable_unprivileged_icmp = true\n",
            self.restricts_oom_score, self.is_local_node
        );
        let runc = format!("runtime_type = \"io.containerd.runc.v2\"\noptions = {{ SystemdCgroup = {on_host} }}\n");
        match major {
            Major::One => format!(
                r#"version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs"]

[plugins."io.containerd.grpc.v1.cri"]
{pause}{runtime}cni = {{ bin_dir = "/opt/cni/bin", conf_dir = "/etc/cni/net.d" }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
{runc}
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "{HOSTS_FOLDER}"
"#,
                pause = pause.map(|image| format!("sandbox_image = {image}\n")).unwrap_or_default(),
            ),
            Major::Two => format!(
                r#"version = 3
disabled_plugins = ["io.containerd.snapshotter.v1.zfs"]

[plugins."io.containerd.cri.v1.runtime"]
{runtime}cni = {{ bin_dirs = ["/opt/cni/bin"], conf_dir = "/etc/cni/net.d" }}

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
{runc}
[plugins."io.containerd.cri.v1.images"]
{pause}registry = {{ config_path = "{HOSTS_FOLDER}" }}
"#,
                pause = pause.map(|image| format!("pinned_images = {{ sandbox = {image} }}\n")).unwrap_or_default(),
            ),
        }
    }
}

/// JSON's string syntax is valid TOML, except that TOML also wants DEL escaped.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

/// A host that is itself a container often may not lower the scores.
pub fn must_restrict_oom_score() -> bool {
    #[cfg(target_os = "linux")]
    return rustix::thread::capability_is_in_bounding_set(rustix::thread::CapabilitySet::SYS_RESOURCE) == Ok(false);
    #[cfg(not(target_os = "linux"))]
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_major_is_read_from_each_form_of_version() {
        for (version, major) in [
            ("1.7.33", Major::One),
            ("2:1.7.24~ds1-6", Major::One),
            ("containerd github.com/containerd/containerd v1.7.33 2.a", Major::One),
            ("", Major::One),
            ("2.3.4", Major::Two),
            ("containerd github.com/containerd/containerd/v2 2.1.9+unknown", Major::Two),
            ("containerd containerd.io v2.2.0 1c4457e", Major::Two),
        ] {
            assert_eq!(Major::of(version), major, "{version}");
        }
    }
}
