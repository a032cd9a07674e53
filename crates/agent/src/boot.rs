//! `careen agent`: all that a new machine does at boot. Running it again finishes what was left, and after that only
//! sees that the node can run.

use std::path::{Path, PathBuf};

use careen_api::agent::AgentFile;
use careen_api::kubeadm::{Arg, ClusterConfiguration, InitConfiguration, Patches};
use careen_api::patches;
use careen_components::{ComponentSet, Source};
use careen_core::files::if_found;
use careen_core::{Check, Reporter, Result, Wait};
use careen_kubeadm::node::{argument, kubelet_config, require_root, write_owned};
use careen_kubeadm::{encryption, init, join};
use serde_json::json;

use crate::attestation::Prover;
use crate::host::node_of;
use crate::status::Progress;
use crate::{enrol, etcd_disk, etcd_restore, pod_network, prepare, verifier_service};

const PATCHES: &str = "/var/lib/careen/patches";

/// `prover` is there if the file asks for attestation. `attach` gives the device of a volume, and `install_addons` runs
/// once the first control plane is up.
pub async fn run(
    file: AgentFile,
    prover: Option<&impl Prover>,
    attach: impl AsyncFnOnce(&str) -> Result<PathBuf>,
    install_addons: impl AsyncFnOnce() -> Result<()>,
    reporter: &Reporter,
) -> Result<()> {
    require_root(&[], reporter)?;
    let progress = Progress::begin()?;
    let reporter = &progress.following(reporter);
    let work = async {
        let components = reporter.step("host", "Preparing the host", |step| prepare::host(&file, step)).await?;
        let etcd = file.documents.cluster.clone().unwrap_or_default().etcd.local;
        if let Some((volume, etcd)) = file.agent.etcd_volume.as_ref().zip(etcd) {
            let step = reporter.start("disk", "Mounting etcd's volume");
            etcd_disk::mount(&attach(volume).await?, &etcd.data_dir, &step).await?;
            step.finish();
        }
        match (progress.has_joined(), file.founds()) {
            (false, true) => {
                let start = async |step| start_cluster(&file, components.as_ref(), prover, &step).await;
                reporter.step("init", "Starting the cluster", start).await?;
                install_addons().await?;
            }
            (false, false) => {
                reporter.step("join", "Joining the cluster", async |step| join(&file, prover, &step).await).await?;
            }
            (true, false) => enrol::again_if_expired(&file, prover, reporter).await?,
            (true, true) => {}
        }
        if prover.is_some() {
            if file.is_control_plane() {
                reporter.step("verifier", "Starting the verifier", |_| verifier_service::ensure(&file)).await?;
            }
            reporter
                .step("serving", "Waiting for the kubelet's serving certificate", |_| serving_certificate(&file))
                .await?;
        }
        if let Some(subnet) = file.agent.routed_pod_subnet {
            reporter.step("network", "Setting up the pod network", |_| pod_network::set_up(subnet)).await?;
        }
        Ok(())
    };
    let outcome = Box::pin(work).await;
    progress.end(&outcome, reporter).await;
    outcome
}

async fn start_cluster(
    file: &AgentFile,
    components: Option<&ComponentSet>,
    prover: Option<&impl Prover>,
    reporter: &Reporter,
) -> Result<()> {
    let documents = file.documents.clone();
    let (mut init, mut cluster) = (documents.init.unwrap_or_default(), documents.cluster.unwrap_or_default());
    let mut kubelet = documents.kubelet;
    init.patches = init.patches.or(write_patches(file)?);
    if let Some(components) = components.filter(|components| components.source == Source::Packages) {
        use_own_images(&mut cluster, components);
    }
    if let Some(prover) = prover {
        attest_from_the_start(&mut init, &mut cluster, prover.identity().await?, reporter);
        let fields = kubelet.get_or_insert_with(|| json!({})).as_object_mut();
        fields.map(|fields| fields.entry("serverTLSBootstrap").or_insert(true.into()));
    }
    encryption::create_key(&cluster)?;
    if let Some(snapshot) = &file.agent.etcd_snapshot {
        reporter.step("restore", "Restoring etcd's data", |_| etcd_restore::once(snapshot, &cluster)).await?;
    }
    let options = init::Options {
        upload_certs: !init.certificate_key.is_empty(),
        init,
        cluster,
        kubelet,
        kube_proxy: documents.kube_proxy,
        program: "careen".into(),
        ..init::Options::default()
    };
    init::run(options, reporter).await
}

/// Images that were built from packages have those packages' versions.
fn use_own_images(cluster: &mut ClusterConfiguration, components: &ComponentSet) {
    let etcd = cluster.etcd.local.as_mut().map(|local| (&mut local.image_tag, components.etcd_tag()));
    for (tag, own) in etcd.into_iter().chain([(&mut cluster.dns.image_tag, components.coredns_tag())]) {
        if tag.is_empty() {
            *tag = own.to_owned();
        }
    }
}

fn attest_from_the_start(
    init: &mut InitConfiguration,
    cluster: &mut ClusterConfiguration,
    (name, provider_id): (String, String),
    reporter: &Reporter,
) {
    if std::mem::take(&mut init.bootstrap_tokens).iter().any(|settings| !settings.token.is_empty()) {
        reporter.warn("the bootstrap tokens are not created, since nodes join by attestation");
    }
    init.skip_phases.push("show-join-command".into());
    let registration = &mut init.node_registration;
    if ![name.as_str(), ""].contains(&registration.name.as_str()) {
        reporter.warn(format!("this node is named {name}, as the verifier knows it, and not {}", registration.name));
    }
    registration.name = name;
    let authority = cluster.certificates_dir.join("ca.crt").display().to_string();
    for (flags, flag, value) in [
        (&mut registration.kubelet_extra_args, "provider-id", provider_id),
        (&mut cluster.api_server.extra_args, "kubelet-certificate-authority", authority),
    ] {
        if argument(flags, flag).is_none() {
            flags.push(Arg::new(flag, value));
        }
    }
}

async fn join(file: &AgentFile, prover: Option<&impl Prover>, reporter: &Reporter) -> Result<()> {
    let mut join = file.documents.join.clone().unwrap_or_default();
    join.patches = join.patches.or(write_patches(file)?);
    if let Some((settings, prover)) = file.agent.attestation.as_ref().zip(prover) {
        let enrol = async |step| enrol::first(settings, &join, prover, &step).await;
        join = reporter.step("attest", "Proving who this machine is", enrol).await?;
    }
    join::run(join::Options { join, only_phase: None, program: "careen".into() }, reporter).await
}

fn write_patches(file: &AgentFile) -> Result<Option<Patches>> {
    if_found(fs_err::remove_dir_all(PATCHES))?;
    for (name, content) in patches::to_files(&file.agent.patches) {
        write_owned(&Path::new(PATCHES).join(name), &content)?;
    }
    Ok((!file.agent.patches.is_empty()).then(|| Patches { directory: PATCHES.into() }))
}

/// Until it has one, `kubectl logs` and `exec` fail on this node.
async fn serving_certificate(file: &AgentFile) -> Result<()> {
    let node = node_of(file)?;
    // Such a kubelet asks only once a cloud controller has told it its addresses, and that may come with a later node.
    let waits_for_cloud = argument(&node.registration.kubelet_extra_args, "cloud-provider").is_some();
    if waits_for_cloud || kubelet_config()?["serverTLSBootstrap"] != true {
        return Ok(());
    }
    let path = node.kubelet_serving_certificate();
    let has_it = async || Ok(Check::when(path.exists(), "it has none"));
    let wait = Wait::new("the kubelet's serving certificate", node.timeouts.tls_bootstrap.0);
    wait.poll(has_it).await.map_err(|failure| failure.hint("`kubectl describe csr` says why it was denied"))
}
