//! The command line of `certs`.

use std::path::PathBuf;

use careen_api::kubeadm::{ClusterConfiguration, Duration};
use careen_core::{Reporter, Result};
use careen_kubeadm::certs::{self, Expiration, Expirations, Renewable};
use careen_pki::CertificateKey;
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};

use super::common::group;
use super::files::{ConfigFlag, warn_if_overruled};
use super::formats::{OutputFlags, columns, short_duration};
use crate::args::Target;
use crate::commands::maintenance;
use crate::output;

pub(super) const NAME: &str = "certs";
const RENEW: &str = "renew";

#[derive(Subcommand)]
enum Action {
    /// Print a random key for --upload-certs
    CertificateKey,
    /// Show when this control plane's certificates expire
    CheckExpiration {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Bring back a node whose certificates have expired, the CA's and the kubelet's too
    Recover {
        /// On a worker: a bootstrap token, such as the one that this command prints on a control plane
        #[arg(long)]
        token: Option<String>,
    },
    /// Replace a whole cluster's CAs and its service account key, in stages and with no outage
    RotateCa {
        #[command(flatten)]
        target: Target,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
    /// Have systemd renew this control plane's certificates ahead of their end
    #[command(subcommand)]
    Timer(Timer),
    /// Write keys and signing requests for an external CA to sign
    GenerateCsr {
        #[command(flatten)]
        config: ConfigFlag,
        /// The folder for the certificates' keys and requests [default: /etc/kubernetes/pki]
        #[arg(long, value_name = "DIR")]
        cert_dir: Option<PathBuf>,
        /// The folder for the kubeconfigs and their requests [default: /etc/kubernetes]
        #[arg(long, value_name = "DIR")]
        kubeconfig_dir: Option<PathBuf>,
    },
}

#[derive(Subcommand)]
enum Timer {
    /// Check daily, and restart what needs it after a renewal
    Enable {
        /// How long before their end
        #[arg(long, default_value = "2160h", value_name = "DURATION")]
        ahead: Duration,
    },
    /// Remove the timer
    Disable,
}

#[derive(Args)]
struct Renewal {
    /// Restart the components that use them, one at a time
    #[arg(long)]
    restart: bool,
    /// Do nothing unless one of them ends within this time
    #[arg(long, value_name = "DURATION")]
    expiring_within: Option<Duration>,
}

/// Where the cluster's configuration comes from.
#[derive(Args)]
struct Source {
    #[command(flatten)]
    config: ConfigFlag,
    /// The folder of the certificates [default: the cluster's, or /etc/kubernetes/pki]
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    /// The kubeconfig to read the cluster's configuration with [default: /etc/kubernetes/admin.conf]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub(super) fn command() -> Command {
    let target = |name, about: String| Renewal::augment_args(Source::augment_args(Command::new(name))).about(about);
    let renew = group(RENEW, "Give certificates a new key and a new validity period")
        .subcommand(target("all", "Renew all of this control plane's certificates".to_owned()))
        .subcommands(Renewable::ALL.map(|one| target(one.name, format!("Renew the {}", one.description()))));
    Action::augment_subcommands(group(NAME, "Inspect and renew a control plane's certificates"))
        .visible_alias("certificates")
        .subcommand(renew)
}

pub(super) async fn run(matches: &ArgMatches, reporter: &Reporter, own: &Reporter) -> Result<()> {
    if let Some((name, matches)) = matches.subcommand_matches(RENEW).and_then(ArgMatches::subcommand) {
        let only = Renewable::ALL.into_iter().find(|one| one.name == name);
        let cluster = Source::from_arg_matches(matches)?.cluster(Some(RENEW), reporter).await?;
        let Renewal { restart, expiring_within } = Renewal::from_arg_matches(matches)?;
        let renewed = certs::renew(&cluster, only, expiring_within.map(|time| time.0), reporter)?;
        if restart {
            certs::restart_readers(&renewed, reporter).await?;
        } else if only.is_none() && !renewed.is_empty() {
            reporter.note(
                "\nDone renewing certificates. You must restart the kube-apiserver, kube-controller-manager, \
                 kube-scheduler and etcd, so that they can use the new certificates.",
            );
        }
        return Ok(());
    }
    match Action::from_arg_matches(matches)? {
        Action::CertificateKey => output::print(&format!("{}\n", CertificateKey::generate()?)),
        Action::CheckExpiration { source, output } => {
            let format = output.format()?;
            let cluster = source.cluster(format.is_text().then_some("check-expiration"), reporter).await?;
            let expirations = certs::expirations(&cluster, reporter)?;
            format.print("CertificateExpirationInfo", &[&expirations], || tables(&expirations))
        }
        Action::Recover { token } => Box::pin(certs::recover(token.as_deref(), reporter)).await,
        Action::RotateCa { target, yes } => maintenance::rotate_ca(&target, yes, own).await,
        Action::Timer(Timer::Enable { ahead }) => certs::timer::enable(ahead).await,
        Action::Timer(Timer::Disable) => certs::timer::disable().await,
        Action::GenerateCsr { config, cert_dir, kubeconfig_dir } => {
            let mut subject = config.read(reporter)?.unwrap_or_default();
            if let Some(folder) = cert_dir {
                subject.cluster.certificates_dir = folder;
            }
            subject.write_signing_requests(kubeconfig_dir.as_deref(), reporter)
        }
    }
}

impl Source {
    /// The file's, or else the one stored in the cluster, or else the defaults. With a `tag`, it says which.
    async fn cluster(self, tag: Option<&str>, reporter: &Reporter) -> Result<ClusterConfiguration> {
        if let Some(file) = self.config.read(reporter)? {
            let differs = self.cert_dir.is_some_and(|folder| folder != file.cluster.certificates_dir);
            warn_if_overruled("--cert-dir", differs, reporter);
            return Ok(file.cluster);
        }
        let mut cluster = ClusterConfiguration::default();
        if let Some(kubeconfig) =
            self.kubeconfig.or(Some(PathBuf::from(crate::args::ADMIN_KUBECONFIG)).filter(|path| path.exists()))
        {
            let mut lines = vec![
                r#"Reading configuration from the "kubeadm-config" ConfigMap in namespace "kube-system"..."#.to_owned(),
                format!(
                    "Use '{} init phase upload-config kubeadm --config your-config-file' to re-upload it.",
                    super::program()
                ),
            ];
            match certs::stored_configuration(&kubeconfig).await {
                Ok(stored) => cluster = stored,
                Err(failure) => {
                    reporter.warn(format!("could not read the cluster's configuration: {failure}"));
                    lines.push(
                        "Error reading configuration from the Cluster. Falling back to default configuration".into(),
                    );
                }
            }
            if let Some(tag) = tag {
                reporter.note(lines.iter().map(|line| format!("[{tag}] {line}\n")).collect::<String>());
            }
        }
        if let Some(folder) = self.cert_dir {
            cluster.certificates_dir = folder;
        }
        Ok(cluster)
    }
}

fn tables(expirations: &Expirations) -> String {
    let certificates = ["CERTIFICATE", "EXPIRES", "RESIDUAL TIME", "CERTIFICATE AUTHORITY", "EXTERNALLY MANAGED"];
    let authorities = ["CERTIFICATE AUTHORITY", "EXPIRES", "RESIDUAL TIME", "EXTERNALLY MANAGED"];
    [table(&certificates, &expirations.certificates), table(&authorities, &expirations.certificate_authorities)]
        .join("\n")
}

fn table(header: &[&str], expirations: &[Expiration]) -> String {
    let row = |one: &Expiration| {
        let Some(end) = one.expiration_date else {
            let mut row = vec![format!("!MISSING! {}", one.name)];
            row.resize(header.len(), String::new());
            return row;
        };
        let end = end.strftime("%b %d, %Y %H:%M UTC").to_string();
        let mut row = vec![one.name.clone(), end, short_duration(one.residual_time)];
        row.extend(Some(one.ca_name.clone()).filter(|name| !name.is_empty()));
        row.push(format!("{:8}", if one.externally_managed { "yes" } else { "no" }));
        row
    };
    columns(Some(header), expirations.iter().map(row))
}
