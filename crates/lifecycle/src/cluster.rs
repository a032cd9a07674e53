//! Finding a cluster's provider from its file or its record, and the part of `up` that is the same for all.

use careen_addons::{BootstrapAddons, Waiting};
use careen_api::cluster::{ClusterFile, ClusterSpec, PodNetwork, Resolved};
use careen_cluster::{ClusterFolder, ClusterProvider, Goal, Home, Preview, Status, UpOptions, kubeconfig};
use careen_core::{Failure, Reporter, Result};
use careen_kube::direct_client;

use crate::table;

/// A cluster with a folder on this machine, or one that is to get it.
pub struct Cluster<'a> {
    pub folder: ClusterFolder,
    pub file: ClusterFile,
    pub provider: Box<dyn ClusterProvider + 'a>,
}

impl Cluster<'_> {
    /// For `up`, and its dry run.
    pub async fn wanted(
        folder: &ClusterFolder,
        file: ClusterFile,
        options: &UpOptions,
        reporter: &Reporter,
    ) -> Result<Self> {
        let declared = Self::declared(folder, file)?;
        Ok(Self { provider: table::provider_for_up(folder, &declared.file, options, reporter).await?, ..declared })
    }

    /// It refuses a file that would make careen forget where the cluster of this name is.
    pub fn declared(folder: &ClusterFolder, file: ClusterFile) -> Result<Self> {
        let (name, new) = (folder.name(), file.spec.provider.location());
        match folder.record()?.map(|record| record.file.spec.provider.location()).filter(|old| *old != new) {
            Some(old) => Err(Failure::bad_input(format!("the cluster {name} is {old}, not {new}"))
                .hint(format!("remove it with `careen down {name}`, or give the new one another name"))),
            None => Self::new(folder, file),
        }
    }

    /// A record that cannot be read is an error, unless the folder shows whose the cluster is.
    pub fn stored(folder: &ClusterFolder) -> Result<Self> {
        let file = match (folder.record(), table::recognize(folder)) {
            (Ok(record), _) => record.map(|record| record.file).unwrap_or_default(),
            (Err(failure), _) if folder.is_of_newer_careen() => return Err(failure),
            (Err(_), Some(provider)) => {
                ClusterFile { spec: ClusterSpec { provider, ..ClusterSpec::default() }, ..ClusterFile::default() }
            }
            (Err(failure), None) => {
                let hint = Some("`careen down -f FILE` removes it, with the file that it was made from".to_owned());
                return Err(Failure { hint, ..failure }.within(format!("could not tell where {} is", folder.name())));
            }
        };
        Self::new(folder, file)
    }

    /// For `down`. `given` finds a cluster of which this machine has no sound record.
    pub fn to_remove(folder: &ClusterFolder, given: Option<ClusterFile>) -> Result<Self> {
        let Some(given) = given.filter(|_| !folder.is_of_newer_careen()) else { return Self::stored(folder) };
        match table::recognize(folder) {
            Some(own) if own.location() == given.spec.provider.location() => Self::stored(folder),
            None if folder.record().is_err() => Self::new(folder, given),
            _ => Self::declared(folder, given),
        }
    }

    fn new(folder: &ClusterFolder, file: ClusterFile) -> Result<Self> {
        Ok(Self { provider: table::provider_for(folder, &file)?, folder: folder.clone(), file })
    }

    pub async fn plan(&self, options: &UpOptions, reporter: &Reporter) -> Result<Preview> {
        self.check_snapshot(options)?;
        self.provider.plan(options, reporter).await
    }

    /// Makes the cluster match its file, with its add-ons, and tells whether that took a change.
    pub async fn up(&self, options: &UpOptions, reporter: &Reporter) -> Result<bool> {
        let Self { folder, file, provider } = self;
        // Everything that can be refused is refused before anything is fetched or made.
        self.check_snapshot(options)?;
        provider.preflight(options, reporter).await?;
        let spec = Goal::new(file.clone(), Resolved::default())?.spec;
        options.kubeconfig.as_deref().map_or(Ok(()), kubeconfig::check)?;
        let addons = BootstrapAddons::check(&file.addons, &spec.kubernetes_version, reporter).await?;

        options.home.create()?;
        let mut has_changed = provider.up(options, reporter).await?;
        kubeconfig::refresh(folder, reporter).await?;
        if let Some(path) = &options.kubeconfig {
            kubeconfig::export(folder, path).await?;
        }
        if let Some(addons) = &addons {
            has_changed |= self.install(addons, spec.pod_network, options, reporter).await?;
        }
        Ok(has_changed)
    }

    /// Tells whether any changed. This runs as the user, whose files and credentials they may need.
    async fn install(
        &self,
        addons: &BootstrapAddons,
        pod_network: PodNetwork,
        options: &UpOptions,
        reporter: &Reporter,
    ) -> Result<bool> {
        // Until there is a pod network, most add-ons cannot become healthy.
        let has_network = pod_network == PodNetwork::Builtin || addons.brings_pod_network();
        if !has_network {
            reporter.note("No add-on writes to /etc/cni, so the add-ons' pods are not waited for");
        }
        let client = direct_client(&self.folder.kubeconfig()?).await?;
        let waiting = Waiting { for_health: has_network, timeout: options.timeout };
        let changed = addons.install(client, waiting, reporter).await?;
        if has_network && pod_network == PodNetwork::None {
            self.provider.await_pod_network(options, reporter).await?;
        }
        Ok(!changed.is_empty())
    }

    pub async fn save_snapshot(&self, home: &Home, name: &str, replace: bool, reporter: &Reporter) -> Result<()> {
        table::require_same_kind(&home.snapshot(name)?, &self.folder)?;
        self.provider.save_snapshot(home, name, replace, reporter).await
    }

    fn check_snapshot(&self, options: &UpOptions) -> Result<()> {
        let is_possible = options.snapshot.is_none() || self.file.spec.provider.abilities().has_snapshots;
        is_possible.then_some(()).ok_or_else(table::cannot_be_cloned)
    }
}

/// What can be told without asking the cluster or a cloud, also by a build that lacks its provider.
pub fn status(folder: &ClusterFolder) -> Status {
    let Ok(Cluster { provider, .. }) = Cluster::stored(folder) else { return Status::of(folder, Ok(Vec::new())) };
    Status::of(folder, provider.known_machines())
        .with_ports(&provider.known_ports())
        .with_runner(table::runner_of(folder).ok().flatten())
}
