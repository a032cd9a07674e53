//! Gives a host what a node needs and it lacks. What it has, from a package or from anyone else, is left as it is.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use careen_api::agent::AgentFile;
use careen_components::{Cache, ComponentSet, Settings};
use careen_core::files::{if_found, write_atomically};
use careen_core::{Context, Failure, Reporter, Result};
use careen_kubeadm::node::{has_systemd, is_in_path, is_local_node, run, write_owned};
use careen_kubeadm::{containerd, systemd};

use crate::host::{is_node, node_of};

pub const CONTAINERD_UNIT: &str = include_str!("containerd.service");
pub const KUBELET_UNIT: &str = include_str!("kubelet.service");
/// The part that reads kubeadm's files.
pub const KUBELET_DROP_IN: &str = include_str!("kubelet.conf");
pub const KERNEL_SETTINGS: [&str; 2] = ["/etc/modules-load.d/careen.conf", "/etc/sysctl.d/90-careen.conf"];
const MODULES: [&str; 2] = ["overlay", "br_netfilter"];
const SWITCHES: [&str; 3] =
    ["net/ipv4/ip_forward", "net/bridge/bridge-nf-call-iptables", "net/bridge/bridge-nf-call-ip6tables"];
/// Marks a host whose programs the agent brought.
const INSTALLING: &str = "/var/lib/careen/components";

/// Gives the components, if the host's kubelet came from them.
pub(super) async fn host(file: &AgentFile, step: Reporter) -> Result<Option<ComponentSet>> {
    if is_local_node() {
        return Ok(None);
    }
    kernel(&step).await?;
    let node = node_of(file)?;
    let uses_containerd = node.runtime_endpoint.ends_with("/run/containerd/containerd.sock");
    let lacks_runtime = uses_containerd && !is_in_path("containerd");
    // Also after an interruption, so that the images are imported and `init` is told their tags.
    let is_unfinished = !is_node() && Path::new(INSTALLING).exists();
    let components = match lacks_runtime || is_unfinished || !is_in_path("kubelet") {
        true => Some(install_programs(file, uses_containerd, &step).await?),
        false => None,
    };
    if has_systemd() {
        if uses_containerd {
            start_containerd(components.as_ref()).await?;
        }
        enable_kubelet().await?;
    }
    let own = components.iter().filter(|_| uses_containerd).flat_map(|components| &components.images);
    let own = own.filter(|image| file.is_control_plane() || !image.is_for_control_planes()).map(|image| &image.archive);
    for archive in own.chain(file.agent.images.iter().filter(|_| !is_node())) {
        let archive = archive.display().to_string();
        let import = run("ctr", &["--namespace=k8s.io", "images", "import", &archive], None).await;
        import.with_context(|| format!("could not load {archive}"))?;
    }
    Ok(components)
}

pub async fn kernel(step: &Reporter) -> Result<()> {
    let switches = SWITCHES.map(|name| format!("-{} = 1\n", name.replace('/', ".")));
    write_atomically(Path::new(KERNEL_SETTINGS[0]), MODULES.join("\n") + "\n", 0o644)?;
    write_atomically(Path::new(KERNEL_SETTINGS[1]), switches.concat(), 0o644)?;
    for module in MODULES.into_iter().filter(|module| !Path::new("/sys/module").join(module).exists()) {
        if let Err(failure) = run("modprobe", &[module], None).await {
            step.warn(format!("the kernel may lack {module}: {failure}"));
        }
    }
    for path in SWITCHES.map(|name| Path::new("/proc/sys").join(name)) {
        if if_found(fs_err::read_to_string(&path))?.is_some_and(|value| value.trim() != "1") {
            fs_err::write(&path, "1")?;
        }
    }
    Ok(())
}

async fn install_programs(file: &AgentFile, with_runtime: bool, step: &Reporter) -> Result<ComponentSet> {
    let of_cluster =
        || Some(file.documents.cluster.clone().unwrap_or_default().kubernetes_version).filter(|_| file.founds());
    let version = file.agent.kubernetes_version.clone().or_else(of_cluster).ok_or_else(|| {
        Failure::bad_input("this host lacks a kubelet or containerd, and the file does not say which to install")
            .hint("set kubernetesVersion in the AgentConfiguration")
    })?;
    let components = Cache::new(Settings::of_host()?).ensure(&version, step).await?;
    write_owned(Path::new(INSTALLING), &components.id)?;
    for (from, to) in [("lib", "/usr/local/lib"), ("cni", "/opt/cni/bin"), ("bin", "/usr/local/bin")] {
        for entry in if_found(fs_err::read_dir(components.root.join(from)))?.into_iter().flatten() {
            let (source, name) = entry.map(|entry| (entry.path(), entry.file_name().display().to_string()))?;
            let is_unwanted = from == "bin" && (is_in_path(&name) || !(with_runtime || name.starts_with("kube")));
            // Only local clusters use it, for their egress.
            if !is_unwanted && name != "slirp4netns" && !Path::new(to).join(&name).exists() {
                let mode = fs_err::metadata(&source)?.permissions().mode() & 0o755;
                write_atomically(&Path::new(to).join(&name), fs_err::read(&source)?, mode)?;
                step.detail(format!("[host] Installed {to}/{name}"));
            }
        }
    }
    if is_in_path("ldconfig") {
        run("ldconfig", &[], None).await?;
    }
    Ok(components)
}

async fn start_containerd(components: Option<&ComponentSet>) -> Result<()> {
    // A containerd with a unit may be running containers, under the settings that it has.
    if systemd::ctl(&["cat", "containerd"]).await.is_err() {
        if !Path::new(containerd::CONFIG).exists() {
            let config = containerd_config(components.map(ComponentSet::pause_image)).await?;
            write_atomically(Path::new(containerd::CONFIG), config, 0o644)?;
        }
        systemd::install("containerd.service", CONTAINERD_UNIT).await?;
    }
    systemd::enable("containerd").await?;
    systemd::ctl(&["start", "containerd"]).await.map(drop)
}

pub async fn containerd_config(pause_image: Option<&str>) -> Result<String> {
    let config = containerd::Config {
        pause_image,
        restricts_oom_score: containerd::must_restrict_oom_score(),
        is_local_node: false,
    };
    Ok(config.render(containerd::Major::of(&run("containerd", &["--version"], None).await?)))
}

/// The kubelet's package has a unit. The part that reads kubeadm's files comes in kubeadm's.
async fn enable_kubelet() -> Result<()> {
    let unit = systemd::ctl(&["cat", "kubelet"]).await.ok();
    if unit.is_none() {
        systemd::install("kubelet.service", KUBELET_UNIT).await?;
    }
    if !unit.unwrap_or_default().contains("KUBELET_KUBEADM_ARGS") {
        systemd::install("kubelet.service.d/10-careen.conf", KUBELET_DROP_IN).await?;
    }
    systemd::enable("kubelet").await
}
