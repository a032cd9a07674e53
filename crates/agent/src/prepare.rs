//! Gives a host what a node needs and it lacks. What it has, from a package or from anyone else, is left as it is.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use careen_api::agent::AgentFile;
use careen_components::{Cache, ComponentSet, Settings, blocking};
use careen_core::files::{copy_atomically, if_found, write_atomically};
use careen_core::{Context, Failure, Reporter, Result};
use careen_kubeadm::node::{has_systemd, is_in_path, is_local_node, run, write_owned};
use careen_kubeadm::{containerd, systemd};
use futures::future::try_join_all;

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
        true => Some(fetch_components(file, &step).await?),
        false => None,
    };
    let (others, of_runtime) =
        components.as_ref().map(|it| missing_programs(it, uses_containerd)).transpose()?.unwrap_or_default();
    install(of_runtime, &step).await?;
    if components.is_some() && is_in_path("ldconfig") {
        run("ldconfig", &[], None).await?;
    }
    let runtime = async {
        if has_systemd() && uses_containerd {
            start_containerd(components.as_ref()).await?;
        }
        let own = components.iter().filter(|_| uses_containerd).flat_map(|components| &components.images);
        let own = own.filter(|image| file.is_control_plane() || !image.is_for_control_planes());
        try_join_all(own.map(|image| import_images(&image.archive))).await?;
        // In order, since a later one may take an earlier one's name.
        for archive in file.agent.images.iter().filter(|_| !is_node()) {
            import_images(archive).await?;
        }
        Ok(())
    };
    let kubelet = async {
        install(others, &step).await?;
        if has_systemd() { enable_kubelet().await } else { Ok(()) }
    };
    futures::try_join!(runtime, kubelet)?;
    Ok(components)
}

async fn import_images(archive: &Path) -> Result<()> {
    let archive = archive.display().to_string();
    let import = run("ctr", &["--namespace=k8s.io", "images", "import", &archive], None).await;
    import.map(drop).with_context(|| format!("could not load {archive}"))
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

async fn fetch_components(file: &AgentFile, step: &Reporter) -> Result<ComponentSet> {
    let of_cluster =
        || Some(file.documents.cluster.clone().unwrap_or_default().kubernetes_version).filter(|_| file.founds());
    let version = file.agent.kubernetes_version.clone().or_else(of_cluster).ok_or_else(|| {
        Failure::bad_input("this host lacks a kubelet or containerd, and the file does not say which to install")
            .hint("set kubernetesVersion in the AgentConfiguration")
    })?;
    let components = Cache::new(Settings::of_host()?).ensure(&version, step).await?;
    write_owned(Path::new(INSTALLING), &components.id)?;
    Ok(components)
}

/// Each program's file among the components, and its place on the host.
type Programs = Vec<(PathBuf, PathBuf)>;

/// Those that only the kubelet needs, and those that containerd does.
fn missing_programs(components: &ComponentSet, with_runtime: bool) -> Result<(Programs, Programs)> {
    let (mut others, mut of_runtime) = (Vec::new(), Vec::new());
    for (from, to) in [("lib", "/usr/local/lib"), ("cni", "/opt/cni/bin"), ("bin", "/usr/local/bin")] {
        for entry in if_found(fs_err::read_dir(components.root.join(from)))?.into_iter().flatten() {
            let (source, name) = entry.map(|entry| (entry.path(), entry.file_name().display().to_string()))?;
            let is_unwanted = from == "bin" && (is_in_path(&name) || !(with_runtime || name.starts_with("kube")));
            // Only local clusters use it, for their egress.
            if !is_unwanted && name != "slirp4netns" && !Path::new(to).join(&name).exists() {
                let list = if from == "cni" || name.starts_with("kube") { &mut others } else { &mut of_runtime };
                list.push((source, Path::new(to).join(name)));
            }
        }
    }
    Ok((others, of_runtime))
}

/// Side by side, since each waits for the disk.
async fn install(programs: Programs, step: &Reporter) -> Result<()> {
    let copy = async |(source, place): (PathBuf, PathBuf)| {
        let said = format!("[host] Installed {}", place.display());
        let mode = fs_err::metadata(&source)?.permissions().mode() & 0o755;
        blocking(move || copy_atomically(&source, &place, mode)).await.map(|()| step.detail(said))
    };
    try_join_all(programs.into_iter().map(copy)).await.map(drop)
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
