//! [`Machines`] that are namespaces. All of it runs as root.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_api::agent::Attestation;
use careen_api::cluster::{FullSpec, LocalSpec, NodeSize, NodeSpec, PodNetwork, Role};
use careen_cluster::{ClusterFolder, Machine, Machines, Origin};
use careen_components::ComponentSet;
use careen_core::files::if_found;
use careen_core::{Check, Context, Failure, Reporter, Result, Wait};
use careen_kubeadm::certs;
use careen_kubeadm::containerd::HOSTS_FOLDER;
use careen_kubeadm::crashes::{quote, tail};
use futures::future::try_join_all;
use ipnet::IpNet;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::daemon::{self, Boot, Daemon};
use crate::images::Archive;
use crate::inventory::{self, BootSettings, Inventory, MachineEntry, Slot};
use crate::node::proxy::Proxy;
use crate::node::size::Limits;
use crate::node::{self, CAREEN_ON_NODE, NodeSetup, containerd, disk, loop_devices, serving_certificate};
use crate::paths::{Paths, under};
use crate::system::remove_tree;
use crate::{disk_image, images, ports, process_lock, records, registry_hosting, snapshot, template};

/// The machine that unpacks the system's images. Every real node's name ends in a number.
const UNPACKER: &str = "unpacker";
const BOOT_LIMIT: Duration = Duration::from_secs(120);
const ANNOUNCEMENT_LIMIT: Duration = Duration::from_mins(5);
const HALT_LIMIT: Duration = Duration::from_secs(20);

/// What the provider needs from the user's side, since sudo passes no environment on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Supplies {
    /// Only for a new cluster, or a new version.
    pub(crate) components: Option<ComponentSet>,
    pub(crate) cache: PathBuf,
    pub(crate) images: Vec<Archive>,
    pub(crate) offline: bool,
    pub(crate) proxy: Proxy,
}

pub(crate) struct LocalMachines<'a> {
    folder: &'a ClusterFolder,
    paths: Paths,
    daemon: Daemon,
    spec: &'a FullSpec,
    local: &'a LocalSpec,
    supplies: &'a Supplies,
}

impl<'a> LocalMachines<'a> {
    pub(crate) fn new(folder: &'a ClusterFolder, spec: &'a FullSpec, supplies: &'a Supplies) -> Result<Self> {
        let local = spec.provider.local().context("it is no local cluster")?;
        Ok(Self { folder, paths: Paths::new(folder.path()), daemon: Daemon::of(folder), spec, local, supplies })
    }

    fn first_node(&self) -> Result<&str> {
        Ok(&self.spec.nodes.first().context("the cluster has no node")?.name)
    }

    /// The files as a node that runs sees them.
    fn live_root(&self, machine: &str) -> Result<Option<PathBuf>> {
        Ok(process_lock::holder(&self.paths.node_lock(machine))?.map(process_lock::root_of))
    }

    fn slot(&self, machine: &str) -> Result<Slot> {
        Ok(Inventory::load(self.folder)?.machines.get(machine).context("the machine has not booted")?.slot)
    }

    /// Has a machine with an empty containerd import the images, and keeps its store.
    async fn unpack_images(&self, components: &ComponentSet) -> Result<()> {
        // An interrupted roll may have left it.
        self.halt(UNPACKER).await?;
        remove_tree(&self.paths.disk(UNPACKER))?;
        disk::create(&self.paths, UNPACKER, Slot::SPARE.address().into(), None)?;
        self.power_on(UNPACKER, Slot::SPARE, &BootSettings::default(), None).await?;
        let import = async |image: &careen_components::Image| {
            images::import(&self.paths, UNPACKER, &image.archive)
                .await
                .with_context(|| format!("could not unpack {}", image.reference))
        };
        try_join_all(components.images.iter().map(import)).await?;
        self.halt(UNPACKER).await?;
        fs_err::rename(self.paths.on_node(UNPACKER, disk::CONTAINERD_ROOT), self.paths.image_store())?;
        self.destroy(UNPACKER).await
    }

    fn new_release(&self) -> Result<&ComponentSet> {
        self.supplies.components.as_ref().context("the cluster's version changed while this command started")
    }

    fn renew_certificates(&self, node: &str, reporter: &Reporter) -> Result<()> {
        let root = |node| self.paths.on_node(node, "/");
        certs::reissue(&self.spec.cluster, &root(node), &root(self.first_node()?), reporter)
    }

    /// Returns once the machine's containerd serves.
    async fn power_on(&self, name: &str, slot: Slot, settings: &BootSettings, api_port: Option<u16>) -> Result<()> {
        let offline = self.daemon.is_offline().await?;
        // The gateway knows no name while offline, so that lookups fail rather than hang. In IPv6 it passes them on.
        let gateway = self.spec.service_subnets.gateway();
        let resolver = if offline || gateway.is_ipv6() { gateway } else { daemon::RESOLVER.into() };
        let search = settings.dns_search.as_deref().or(offline.then_some(&[]));
        disk::set_resolver(&self.paths, name, resolver, search, &self.spec.cluster.networking.dns_domain)?;
        disk::copy_os_release(&self.paths, name)?;
        let pod_ranges = self.pod_ranges(name);
        if !pod_ranges.is_empty() {
            disk::set_pod_network(&self.paths, name, &pod_ranges)?;
        }
        let pause_image = Inventory::load(self.folder)?.pause_image;
        for (path, content) in
            containerd::files(template::containerd(&self.paths)?, &pause_image, settings, |path| fs_err::read(path))?
        {
            disk::write(&self.paths, name, path, &content, 0o600)?;
        }

        let proxy = if offline { &Proxy::default() } else { &self.supplies.proxy };
        let shared_loopback = containerd::loopback_endpoints(&settings.registries, proxy);
        let proxy_environment = proxy.environment(self.spec);
        let limits = Limits::new(settings.size, slot)?;
        let setup = NodeSetup { name: name.to_owned(), mounts: settings.mounts.clone(), limits, proxy_environment };
        let mut boot = Boot { setup, slot, pod_range: None, pod_range_v6: None, api_port, shared_loopback };
        for range in pod_ranges {
            match range {
                IpNet::V4(range) => boot.pod_range = Some(range),
                IpNet::V6(range) => boot.pod_range_v6 = Some(range),
            }
        }
        self.daemon.boot(boot).await?;
        Wait::new(format!("containerd on {name}"), BOOT_LIMIT).poll(async || self.check_containerd(name).await).await
    }

    async fn check_containerd(&self, name: &str) -> Result<Check<()>> {
        let Some(pid) = process_lock::holder(&self.paths.node_lock(name))? else {
            return Err(Failure::new(format!("{name} ended while it booted"))
                .because(quote("the daemon", &tail(&self.paths.daemon_log()))));
        };
        match careen_supervisor::Client::under(&process_lock::root_of(pid)).status("containerd").await {
            Ok(status) if status.ready => Ok(Check::Ready(())),
            Ok(status) if status.failures >= 2 => {
                let log =
                    quote("containerd", &tail(&self.paths.on_node(name, careen_supervisor::log_path("containerd"))));
                let failure = Failure::new(format!("containerd does not start on {name}"))
                    .because(status.last_exit.unwrap_or_default());
                Err(failure.because(log).hint("run `careen doctor`"))
            }
            Ok(_) => Ok(Check::Pending("it is starting".to_owned())),
            Err(failure) => Ok(Check::Pending(failure.to_string())),
        }
    }
}

impl Machines for LocalMachines<'_> {
    fn list(&self) -> Result<Vec<Machine>> {
        inventory::machines(self.folder, Some(self.spec))
    }

    async fn prepare(&self, reporter: &Reporter) -> Result<String> {
        let step = reporter.start("network", "Setting up the cluster's network");
        let is_new = !self.paths.disks().exists();
        let components = self.supplies.components.as_ref().filter(|_| is_new);
        if is_new {
            let gone = || Failure::new("the cluster was removed while this command started").hint("run it again");
            let components = components.ok_or_else(gone)?;
            template::install_programs(&self.paths, components)?;
            Inventory::update(self.folder, |inventory| inventory.pause_image = components.pause_image().to_owned())?;
        }
        if !self.daemon.serves().await? {
            Daemon::end(self.folder).await?;
            template::install_careen(&self.paths)?;
            Daemon::start(self.folder, self.spec, self.supplies.offline).await?;
        } else if self.supplies.offline && !self.daemon.is_offline().await? {
            reporter.warn("this cluster was started with egress, and keeps it until `careen stop` and `careen start`");
        }
        // Only a daemon of an earlier careen refuses this, and that one would boot a node without its size.
        match self.daemon.set_load_balancer(self.spec.provider.has_builtin_load_balancer()).await {
            Err(failure) if self.spec.nodes.iter().any(|node| node.size != NodeSize::default()) => return Err(failure),
            Err(_) => reporter.warn("an earlier careen started this cluster: it has no load balancers and ignores network policies until `careen stop` and `careen start`"),
            Ok(()) => {}
        }
        let mut api = ports::listen(self.folder, self.local, self.first_node()?).await?;
        step.finish();

        if let Some(components) = components {
            let unpack = self.unpack_images(components);
            template::install_image_store(&self.paths, &self.supplies.cache, components, reporter, unpack).await?;
        }
        if api.ip().is_unspecified() {
            api.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Ok(format!("https://{api}"))
    }

    async fn restore(&self, origin: &Origin, reporter: &Reporter) -> Result<()> {
        snapshot::restore(origin, self.folder, reporter).await?;
        // A worker that was half added or half removed when the cluster was saved.
        let machines = Inventory::load(self.folder)?.machines;
        for stray in machines.keys().filter(|name| origin.record.nodes.iter().all(|node| node.name != **name)) {
            self.destroy(stray).await?;
        }
        Ok(())
    }

    async fn boot(&self, node: &NodeSpec, reporter: &Reporter) -> Result<()> {
        let step = reporter.start("boot", format!("Booting {}", node.name));
        let settings = BootSettings::new(self.spec, &node.name);
        let (slot, before) = Inventory::update(self.folder, |inventory| {
            let fresh =
                MachineEntry { slot: inventory.free_slot(), booted_with: BootSettings::default(), images: Vec::new() };
            let entry = inventory.machines.entry(node.name.clone()).or_insert(fresh);
            (entry.slot, std::mem::replace(&mut entry.booted_with, settings.clone()))
        })?;
        let is_new = !self.paths.disk(&node.name).exists();
        if !is_new {
            self.renew_certificates(&node.name, &step)
                .with_context(|| format!("could not renew the certificates of {}", node.name))?;
            self.certify_kubelet(&node.name)?;
        } else {
            disk::create(
                &self.paths,
                &node.name,
                slot.address_in(self.spec.service_subnets.is_ipv6_first()),
                Some(&self.paths.image_store()),
            )?;
        }
        for registry in before.registries {
            remove_tree(&self.paths.on_node(&node.name, HOSTS_FOLDER).join(containerd::folder_name(&registry.name)))?;
        }
        let api_port = (node.role == Role::ControlPlane).then_some(self.spec.init.local_api_endpoint.bind_port);
        self.power_on(&node.name, slot, &settings, api_port).await?;
        if is_new {
            images::copy_loaded(&self.paths, self.first_node()?, &node.name).await?;
        }
        step.finish();
        Ok(())
    }

    async fn attest(&self, node: &NodeSpec) -> Result<Attestation> {
        let slot = self.slot(&node.name)?;
        let ipv6 = self.spec.service_subnets.has_ipv6().then(|| slot.address_in(true));
        records::enter(&self.paths, node, [slot.address().into()].into_iter().chain(ipv6).collect())
    }

    fn certify_kubelet(&self, machine: &str) -> Result<()> {
        // A running node's own view has a CA that the user has mounted.
        let (first, folder) = (self.first_node()?, &self.spec.cluster.certificates_dir);
        let live = self.live_root(first)?;
        if let Some(root) = live.as_ref().filter(|_| machine == first) {
            certs::create_authority(&self.spec.cluster, root, &Reporter::silent())?;
        }
        let live = live.map(|root| under(&root, folder));
        let keys =
            live.filter(|keys| keys.join("ca.key").exists()).unwrap_or_else(|| self.paths.on_node(first, folder));
        serving_certificate::ensure(&self.paths, machine, &self.slot(machine)?.node_addresses(self.spec), &keys)
            .with_context(|| format!("could not make the serving certificate of {machine}"))
    }

    fn certify_first_worker(&self, machine: &str) -> Result<()> {
        let Some((plane, own)) = self.live_root(self.first_node()?)?.zip(self.live_root(machine)?) else {
            return Ok(());
        };
        certs::certify_joining_kubelet(&self.spec.cluster, &plane, machine, &own)
            .with_context(|| format!("could not make the kubelet's certificate of {machine}"))
    }

    async fn provision(&self, machine: &str, reporter: &Reporter) -> Result<()> {
        let loaded =
            Inventory::load(self.folder)?.machines.remove(machine).map(|entry| entry.images).unwrap_or_default();
        if self.supplies.images.iter().all(|archive| loaded.contains(&archive.source)) {
            return Ok(());
        }
        let step = reporter.start(&format!("images-{machine}"), format!("Loading images into {machine}"));
        for archive in self.supplies.images.iter().filter(|archive| !loaded.contains(&archive.source)) {
            archive.load(&self.paths, machine).await?;
        }
        let images = self.supplies.images.iter().map(|archive| archive.source.clone()).collect();
        Inventory::update(self.folder, |inventory| {
            inventory.machines.get_mut(machine).map(|entry| entry.images = images)
        })?;
        step.finish();
        Ok(())
    }

    async fn load_release(&self, node: &NodeSpec) -> Result<()> {
        let is_needed =
            |image: &&careen_components::Image| node.role == Role::ControlPlane || !image.is_for_control_planes();
        for image in self.new_release()?.images.iter().filter(is_needed) {
            let import = images::import(&self.paths, &node.name, &image.archive).await;
            import.with_context(|| format!("could not load {}", image.reference))?;
        }
        Ok(())
    }

    async fn switch_release(&self, reporter: &Reporter) -> Result<()> {
        let components = self.new_release()?;
        if template::has_programs(&self.paths, components) {
            return Ok(());
        }
        Inventory::update(self.folder, |inventory| inventory.pause_image = components.pause_image().to_owned())?;
        remove_tree(&self.paths.image_store())?;
        let unpack = self.unpack_images(components);
        template::install_image_store(&self.paths, &self.supplies.cache, components, reporter, unpack).await?;
        template::replace_programs(&self.paths, components)
    }

    fn retire_old_releases(&self) -> Result<()> {
        template::remove_old_programs(&self.paths)
    }

    async fn sync(&self) -> Result<()> {
        sync_disks(self.folder).await
    }

    async fn halt(&self, machine: &str) -> Result<()> {
        halt(self.folder, machine).await
    }

    async fn destroy(&self, machine: &str) -> Result<()> {
        records::strike(&self.paths, machine)?;
        remove_tree(&self.paths.disk(machine))?;
        if_found(fs_err::remove_file(self.paths.node_lock(machine)))?;
        Inventory::update(self.folder, |inventory| drop(inventory.machines.remove(machine)))
    }

    async fn destroy_all(&self) -> Result<()> {
        Daemon::end(self.folder).await?;
        disk_image::remove(&self.paths)?;
        remove_tree(&self.paths.run())?;
        Inventory::reset(self.folder)
    }

    async fn install(&self, client: &kube::Client) -> Result<()> {
        daemon::install_storage_class(client).await
    }

    async fn announce(&self, client: &kube::Client) -> Result<()> {
        let wait = Wait::new("the local registry to be announced", ANNOUNCEMENT_LIMIT);
        wait.retry(|| registry_hosting::announce(client, &self.local.registries)).await
    }

    fn pod_ranges(&self, machine: &str) -> Vec<IpNet> {
        let slot = self.slot(machine).ok().filter(|_| self.spec.pod_network == PodNetwork::Builtin);
        self.spec.pod_subnets.iter().filter_map(|range| slot?.pod_range(*range)).collect()
    }

    fn node_addresses(&self, machine: &str) -> Vec<IpAddr> {
        let slot = self.slot(machine).ok().filter(|_| self.spec.service_subnets.has_ipv6());
        slot.map(|slot| slot.node_addresses(self.spec)).unwrap_or_default()
    }

    fn careen_on(&self, machine: &str, arguments: &[&str]) -> Result<tokio::process::Command> {
        let mut command = node::command_on(&self.paths, machine, CAREEN_ON_NODE)?;
        command.args(arguments);
        Ok(command)
    }

    async fn write_file(&self, machine: &str, path: &Path, content: &str) -> Result<()> {
        disk::write(&self.paths, machine, path, content, 0o600)
    }

    async fn read_file(&self, machine: &str, path: &Path) -> Result<String> {
        Ok(fs_err::read_to_string(self.paths.on_node(machine, path))?)
    }
}

/// containerd does not sync the layers that it unpacks, and neither is a new node's disk synced file by file.
pub(crate) async fn sync_disks(folder: &ClusterFolder) -> Result<()> {
    let Some(disks) = if_found(fs_err::File::open(Paths::new(folder.path()).disks()))? else { return Ok(()) };
    tokio::task::spawn_blocking(move || rustix::fs::syncfs(disks.file()))
        .await?
        .context("could not sync the nodes' disks")
}

/// Asks a node to shut down, and then makes sure of it.
pub(crate) async fn halt(folder: &ClusterFolder, node: &str) -> Result<()> {
    let paths = Paths::new(folder.path());
    loop_devices::release(&paths, node);
    // One that does not listen is killed by the next line.
    let _ = process_lock::end(&paths.node_lock(node), Signal::TERM, HALT_LIMIT).await;
    Daemon::end_node(folder, node).await.with_context(|| format!("could not stop {node}"))
}
