//! The command line of `init`.

use std::net::IpAddr;
use std::path::PathBuf;

use careen_addons::{BootstrapAddons, Waiting};
use careen_api::KubernetesVersion;
use careen_api::addon::Addon;
use careen_api::kubeadm::{Arg, ClusterConfiguration, Duration, InitConfiguration, Purpose};
use careen_core::{Context, Failure, Reporter, Result};
use careen_kube::direct_client;
use careen_kubeadm::config::default_cluster;
use careen_kubeadm::init::{self, Options};
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::common::{Common, NodeFlags, advertise_address, refuse_mixed, version_on_host};
use super::phases;
use crate::args::{ADMIN_KUBECONFIG, set};

pub(super) const NAME: &str = "init";

#[derive(Args)]
struct Flags {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    node: NodeFlags,
    /// Share the CAs, encrypted, with control planes that join in the next two hours
    #[arg(long, global = true)]
    upload_certs: bool,
    /// Keep the bootstrap token out of the output
    #[arg(long, global = true)]
    skip_token_print: bool,
    /// Keep the key of the uploaded certificates out of the output
    #[arg(long, global = true)]
    skip_certificate_key_print: bool,
    /// For a single phase: how to reach the cluster [default: /etc/kubernetes/admin.conf]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// For the kubeconfig phases: where to write [default: /etc/kubernetes]
    #[arg(long, global = true, value_name = "DIR")]
    kubeconfig_dir: Option<PathBuf>,
    /// For the addon phases: print the objects, and do not install them
    #[arg(long, global = true)]
    print_manifest: bool,
    #[command(flatten)]
    settings: Settings,
}

/// What a file would say, and so cannot go with one.
#[derive(Args)]
#[command(next_help_heading = "In place of --config")]
struct Settings {
    /// Where others reach this API server [default: the address of the default route]
    #[arg(long, global = true, value_name = "ADDRESS", value_parser = advertise_address)]
    apiserver_advertise_address: Option<IpAddr>,
    /// The API server's port [default: 6443]
    #[arg(long, global = true, value_name = "PORT")]
    apiserver_bind_port: Option<u16>,
    /// More names and addresses for the API server's certificate
    #[arg(long, global = true, value_delimiter = ',', value_name = "NAMES")]
    apiserver_cert_extra_sans: Vec<String>,
    /// The folder of the keys and certificates [default: /etc/kubernetes/pki]
    #[arg(long, global = true, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    /// The key that encrypts what --upload-certs shares [default: a new one]
    #[arg(long, global = true, value_name = "KEY")]
    certificate_key: Option<String>,
    /// The stable host[:port] of all control planes
    #[arg(long, global = true, value_name = "ENDPOINT")]
    control_plane_endpoint: Option<String>,
    /// The container runtime's socket [default: the one that the host has]
    #[arg(long, global = true, value_name = "URL")]
    cri_socket: Option<String>,
    /// kubeadm's feature gates, such as RootlessControlPlane=true
    #[arg(long, global = true, value_delimiter = ',', value_name = "GATES")]
    feature_gates: Vec<String>,
    /// The registry of the control plane's images [default: registry.k8s.io]
    #[arg(long, global = true, value_name = "REGISTRY")]
    image_repository: Option<String>,
    /// The control plane's version [default: that of the host's kubelet]
    #[arg(long, global = true, value_name = "VERSION", value_parser = version_on_host)]
    kubernetes_version: Option<KubernetesVersion>,
    /// The pods' address range, of which each node then gets a part
    #[arg(long, global = true, value_name = "RANGE")]
    pod_network_cidr: Option<String>,
    /// The Services' address range [default: 10.96.0.0/12]
    #[arg(long, global = true, value_name = "RANGE")]
    service_cidr: Option<String>,
    /// The cluster's DNS domain [default: cluster.local]
    #[arg(long, global = true, value_name = "DOMAIN")]
    service_dns_domain: Option<String>,
    /// The bootstrap token [default: a new one]
    #[arg(long, global = true)]
    token: Option<String>,
    /// How long the token lasts, or 0 for ever [default: 24h]
    #[arg(long, global = true, value_name = "DURATION")]
    token_ttl: Option<Duration>,
    #[arg(long, global = true, hide = true, value_delimiter = ',')]
    apiserver_extra_args: Vec<String>,
    #[arg(long, global = true, hide = true, value_delimiter = ',')]
    controller_manager_extra_args: Vec<String>,
    #[arg(long, global = true, hide = true, value_delimiter = ',')]
    scheduler_extra_args: Vec<String>,
}

pub(super) fn command() -> Command {
    let command =
        Flags::augment_args(Command::new(NAME)).about("Make this host a first control plane, as kubeadm does");
    phases::add_to(command, &init::outline(), None)
}

/// Add-ons are checked before the host is touched, and installed only by a whole `init`.
pub(super) async fn run(matches: &ArgMatches, reporter: &Reporter) -> Result<()> {
    let (options, addons) = options(matches, reporter)?;
    let addons = if options.only_phase.is_none() { &addons[..] } else { &[] };
    let addons = BootstrapAddons::check(addons, &options.cluster.kubernetes_version, reporter).await?;
    let addons = addons.filter(|_| !options.init.dry_run);
    init::run(options, reporter).await?;
    install_bootstrap_addons(addons, reporter).await
}

pub(crate) async fn install_bootstrap_addons(addons: Option<BootstrapAddons>, reporter: &Reporter) -> Result<()> {
    let Some(addons) = addons else { return Ok(()) };
    // A lone control plane is tainted, so an add-on's pods may have nowhere to run until a worker joins.
    let waiting = Waiting { for_health: false, timeout: std::time::Duration::from_secs(240) };
    let install = async {
        addons.install(direct_client(&fs_err::read_to_string(ADMIN_KUBECONFIG)?).await?, waiting, reporter).await
    };
    let changed = install.await.context("the control plane is up, but not all of its add-ons are")?;
    changed.iter().for_each(|name| reporter.note(format!("[addons] Applied add-on: {name}")));
    Ok(())
}

pub(super) fn options(matches: &ArgMatches, reporter: &Reporter) -> Result<(Options, Vec<Addon>)> {
    let (only_phase, matches) = phases::chosen(matches);
    let flags = Flags::from_arg_matches(matches)?;
    refuse_mixed::<Settings>(&flags.common, matches)?;
    flags.refuse_misplaced(only_phase.as_deref())?;
    let documents = flags.common.read_config(Purpose::Init, reporter)?;
    if documents.as_ref().is_some_and(|documents| documents.init.is_none() && documents.cluster.is_none()) {
        return Err(Failure::bad_input("the file has no InitConfiguration and no ClusterConfiguration"));
    }
    let mut documents = documents.unwrap_or_default();
    let init = documents.init.get_or_insert_default();
    let node = &mut init.node_registration;
    flags.common.apply_to(&mut node.ignore_preflight_errors, &mut init.skip_phases, &mut init.dry_run);
    flags.node.apply_to(node, &mut init.patches);
    flags.settings.apply_to(init, documents.cluster.get_or_insert_with(default_cluster))?;
    let documents = flags.common.validated(documents, reporter)?;
    let options = Options {
        init: documents.init.unwrap_or_default(),
        cluster: documents.cluster.unwrap_or_default(),
        kubelet: documents.kubelet,
        kube_proxy: documents.kube_proxy,
        only_phase,
        upload_certs: flags.upload_certs,
        print_token: !flags.skip_token_print,
        print_certificate_key: !flags.skip_certificate_key_print,
        print_manifest: flags.print_manifest,
        kubeconfig: flags.kubeconfig,
        kubeconfig_dir: flags.kubeconfig_dir,
        program: super::program().to_owned(),
    };
    Ok((options, documents.addons))
}

impl Flags {
    fn refuse_misplaced(&self, phase: Option<&str>) -> Result<()> {
        let is_under = |name: &str| phase.is_some_and(|phase| phase.starts_with(name));
        let (flag, place) = match self {
            Self { kubeconfig: Some(_), .. } if phase.is_none() => ("kubeconfig", "init phase"),
            Self { kubeconfig_dir: Some(_), .. } if !is_under("kubeconfig") => {
                ("kubeconfig-dir", "init phase kubeconfig")
            }
            Self { print_manifest: true, .. } if !is_under("addon") => ("print-manifest", "init phase addon"),
            _ => return Ok(()),
        };
        Err(Failure::bad_input(format!("--{flag} is only for `{place}`")))
    }
}

impl Settings {
    fn apply_to(self, init: &mut InitConfiguration, cluster: &mut ClusterConfiguration) -> Result<()> {
        set(&mut init.local_api_endpoint.advertise_address, self.apiserver_advertise_address.map(Some));
        set(&mut init.local_api_endpoint.bind_port, self.apiserver_bind_port);
        set(&mut init.certificate_key, self.certificate_key);
        set(&mut init.node_registration.cri_socket, self.cri_socket);
        if let Some(token) = init.bootstrap_tokens.first_mut() {
            set(&mut token.token, self.token);
            set(&mut token.ttl, self.token_ttl);
        }
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        set(&mut cluster.certificates_dir, self.cert_dir);
        set(&mut cluster.control_plane_endpoint, self.control_plane_endpoint);
        set(&mut cluster.image_repository, given(self.image_repository));
        set(&mut cluster.kubernetes_version, self.kubernetes_version);
        set(&mut cluster.networking.pod_subnet, self.pod_network_cidr);
        set(&mut cluster.networking.service_subnet, given(self.service_cidr));
        set(&mut cluster.networking.dns_domain, given(self.service_dns_domain));
        cluster.api_server.cert_sans.extend(self.apiserver_cert_extra_sans.into_iter().filter(|it| !it.is_empty()));
        set_feature_gates(cluster, &self.feature_gates)?;
        cluster.api_server.extra_args.extend(pairs("apiserver-extra-args", &self.apiserver_extra_args)?);
        let manager = pairs("controller-manager-extra-args", &self.controller_manager_extra_args)?;
        cluster.controller_manager.extra_args.extend(manager);
        cluster.scheduler.extra_args.extend(pairs("scheduler-extra-args", &self.scheduler_extra_args)?);
        Ok(())
    }
}

pub(super) fn set_feature_gates(cluster: &mut ClusterConfiguration, gates: &[String]) -> Result<()> {
    for Arg { name, value } in pairs("feature-gates", gates)? {
        let problem = format!("--feature-gates: {name} must be true or false, not {value:?}");
        cluster.feature_gates.insert(name, value.to_lowercase().parse().map_err(|_| Failure::bad_input(problem))?);
    }
    Ok(())
}

fn pairs(flag: &str, items: &[String]) -> Result<Vec<Arg>> {
    let pair = |item: &String| match item.split_once('=') {
        Some((name, value)) => Ok(Arg::new(name.trim(), value.trim())),
        None => Err(Failure::bad_input(format!("--{flag} takes NAME=VALUE pairs, and {item:?} is none"))),
    };
    items.iter().filter(|item| !item.is_empty()).map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Options, String> {
        let matches = command().try_get_matches_from(line.split_whitespace()).unwrap();
        options(&matches, &Reporter::silent()).map(|(options, _)| options).map_err(|failure| failure.to_string())
    }

    #[test]
    fn flags_say_what_a_file_would() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef, ttl: 1h}]
localAPIEndpoint: {advertiseAddress: 192.0.2.9, bindPort: 443}
nodeRegistration: {name: first, criSocket: 'unix:///run/crio.sock'}
dryRun: true
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer: {certSANs: [a.test, 192.0.2.7], extraArgs: [{name: v, value: '2'}]}
certificatesDir: /ssl
controlPlaneEndpoint: lb.test
featureGates: {RootlessControlPlane: true}
imageRepository: mirror.test
kubernetesVersion: v1.33.4
networking: {podSubnet: 10.1.0.0/16, serviceSubnet: 10.2.0.0/16, dnsDomain: corp.test}
";
        std::fs::write(&file, text).unwrap();
        let from_file = read(&format!("init --config {}", file.path().display())).unwrap();
        let from_flags = read(
            "init --token abcdef.0123456789abcdef --token-ttl 1h --apiserver-advertise-address 192.0.2.9 \
             --apiserver-bind-port 443 --node-name First --cri-socket /run/crio.sock --dry-run \
             --apiserver-cert-extra-sans a.test,192.0.2.7 --apiserver-extra-args v=2 --cert-dir /ssl \
             --control-plane-endpoint lb.test --feature-gates RootlessControlPlane=true --image-repository mirror.test \
             --kubernetes-version 1.33.4 --pod-network-cidr 10.1.0.0/16 --service-cidr 10.2.0.0/16 \
             --service-dns-domain corp.test",
        )
        .unwrap();
        assert_eq!((from_flags.init, from_flags.cluster), (from_file.init, from_file.cluster));
    }

    #[test]
    fn flags_that_cannot_take_effect_are_refused() {
        for (line, cause) in [
            ("init --config f --token-ttl 1h phase certs ca --cert-dir /x", "with arguments [cert-dir token-ttl]"),
            ("init --kubeconfig-dir /x", "only for `init phase kubeconfig`"),
            ("init --feature-gates RootlessControlPlane", "NAME=VALUE"),
            ("init --pod-network-cidr 10.96.0.0/16", "overlap"),
        ] {
            let failure = read(line).err().unwrap();
            assert!(failure.contains(cause), "{failure}");
        }
    }
}
