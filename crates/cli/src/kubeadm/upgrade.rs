//! The command line of `upgrade`.

use std::path::PathBuf;

use careen_api::KubernetesVersion;
use careen_api::kubeadm::{Documents, Patches, Purpose, UpgradeConfiguration, UpgradeSettings};
use careen_core::{Context, Failure, Reporter, Result};
use careen_kubeadm::config::kubelet_version;
use careen_kubeadm::upgrade::{self, ComponentUpgrade, Options, Scope};
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use serde_json::json;

use super::common::{Common, accepted, confirm, group, read_config};
use super::formats::{OutputFlags, columns};
use super::phases;
use crate::args::set;
use crate::output;

pub(super) const NAME: &str = "upgrade";
const VERSION: &str = "version";

#[derive(Args)]
struct Shared {
    /// [default: /etc/kubernetes/admin.conf, or on a worker kubelet.conf]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// A folder of patches, in place of those that the node remembers
    #[arg(long, global = true, value_name = "DIR")]
    patches: Option<String>,
    /// Upgrade etcd too [default: true]
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    etcd_upgrade: Option<bool>,
}

#[derive(Args)]
struct Target {
    /// Take the file's ClusterConfiguration, KubeletConfiguration and KubeProxyConfiguration in place of the cluster's
    #[arg(long, global = true, requires = "config")]
    reconfigure: bool,
    /// Allow alpha, beta and candidate versions
    #[arg(long, global = true)]
    allow_experimental_upgrades: bool,
    /// Allow candidate versions
    #[arg(long, global = true)]
    allow_release_candidate_upgrades: bool,
    /// Print the ClusterConfiguration that is used
    #[arg(long, global = true)]
    print_config: bool,
}

#[derive(Args)]
struct NodeFlags {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    shared: Shared,
    /// Renew the certificates of each component that is restarted [default: true]
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    certificate_renewal: Option<bool>,
}

#[derive(Args)]
struct ApplyFlags {
    #[command(flatten)]
    node: NodeFlags,
    #[command(flatten)]
    target: Target,
    /// Go on despite a skew that can be overridden, and do not ask for confirmation
    #[arg(short, long, global = true)]
    force: bool,
    /// Do not ask for confirmation
    #[arg(short, long, global = true)]
    yes: bool,
}

#[derive(Args)]
struct Preview {
    /// A file with an UpgradeConfiguration
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
struct PlanFlags {
    #[command(flatten)]
    preview: Preview,
    /// Checks whose errors become warnings, or "all"
    #[arg(long, value_delimiter = ',', value_name = "CHECKS")]
    ignore_preflight_errors: Vec<String>,
    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Args)]
struct DiffFlags {
    #[command(flatten)]
    preview: Preview,
    /// Unchanged lines to show around each change [default: 3]
    #[arg(short, long, value_name = "N")]
    context_lines: Option<u16>,
}

pub(super) fn command() -> Command {
    let version = Arg::new(VERSION).value_name("VERSION").help("Such as v1.34.3 or 1.36. stable means the next minor");
    let plan =
        PlanFlags::augment_args(Command::new("plan")).about("Check that an upgrade can work, and list what it moves");
    let diff = DiffFlags::augment_args(Command::new("diff")).about("Show how this control plane's files would change");
    let apply = ApplyFlags::augment_args(Command::new("apply")).about("Upgrade or reconfigure the first control plane");
    let node = NodeFlags::augment_args(Command::new("node")).about("Have any other node follow");
    group(NAME, "Take a cluster to another version or configuration, as kubeadm does")
        .subcommands([plan.arg(&version), diff.arg(&version)])
        .subcommand(phases::add_to(apply, &upgrade::outline(Scope::Cluster), Some(&version)))
        .subcommand(phases::add_to(node, &upgrade::outline(Scope::Node), None))
}

pub(super) async fn run(matches: &ArgMatches, reporter: &Reporter) -> Result<()> {
    let (name, matches) = matches.subcommand().context("a command is needed")?;
    let (only_phase, matches) = phases::chosen(matches);
    match name {
        "plan" => plan(matches, reporter).await,
        "diff" => {
            let DiffFlags { preview, context_lines: mut context } = DiffFlags::from_arg_matches(matches)?;
            let section = |file: UpgradeConfiguration| {
                context = context.or(file.diff.context_lines);
                UpgradeSettings { kubernetes_version: file.diff.kubernetes_version, ..file.apply }
            };
            let options = preview.options(section, matches, reporter)?;
            output::print(&upgrade::diff(options, context.unwrap_or(3).into(), &only_warnings(reporter)).await?)
        }
        "apply" => {
            let ApplyFlags { node, target, force, yes } = ApplyFlags::from_arg_matches(matches)?;
            let config = node.common.config.clone();
            let mut options = node.options(Scope::Cluster, only_phase, reporter)?;
            target.apply_to(&mut options, config, matches, reporter)?;
            if options.settings.kubernetes_version.is_empty()
                && options.reconfiguration.is_none()
                && options.only_phase.is_none()
            {
                return Err(Failure::bad_input("upgrade apply needs a version, or --reconfigure")
                    .hint("`upgrade plan` names one"));
            }
            options.settings.force_upgrade |= force;
            options.confirm = (!yes && !options.settings.force_upgrade).then_some(confirm);
            upgrade::run(options, reporter).await
        }
        _ => {
            upgrade::run(NodeFlags::from_arg_matches(matches)?.options(Scope::Node, only_phase, reporter)?, reporter)
                .await
        }
    }
}

/// So that standard output has only the data.
fn only_warnings(reporter: &Reporter) -> Reporter {
    let reporter = reporter.clone();
    Reporter::new(move |event| {
        if matches!(event, careen_core::Event::Warning { .. }) {
            reporter.emit(event);
        }
    })
}

async fn plan(matches: &ArgMatches, reporter: &Reporter) -> Result<()> {
    let PlanFlags { preview, ignore_preflight_errors, output } = PlanFlags::from_arg_matches(matches)?;
    let (format, mut options) = (output.format()?, preview.options(|file| file.plan.into(), matches, reporter)?);
    options.settings.ignore_preflight_errors.extend(ignore_preflight_errors);
    if options.settings.kubernetes_version.is_empty() && options.reconfiguration.is_none() {
        options.settings.kubernetes_version = "stable".into();
    }
    let (version, rows) =
        upgrade::plan(options, &if format.is_text() { reporter.clone() } else { only_warnings(reporter) }).await?;
    let table = |of_kubelets: bool| {
        let row = |it: &ComponentUpgrade| {
            [it.name, &it.node_name, &it.current_version, &it.new_version].map(String::from).to_vec()
        };
        let chosen = rows.iter().filter(|it| (it.name == "kubelet") == of_kubelets).map(row);
        columns(Some(&["COMPONENT", "NODE", "CURRENT", "TARGET"]), chosen)
    };
    let text = || {
        let (kubelets, others, program) = (table(true), table(false), super::program());
        format!(
            "\nUpgrade these yourself, afterwards:\n{kubelets}\nUpgrade to {version}:\n{others}\nTo apply it:\n\n\t{program} upgrade apply {version}\n"
        )
    };
    format.print("UpgradePlan", &[&json!({"availableUpgrades": [{"description": version, "components": rows}]})], text)
}

impl Shared {
    fn options(
        self,
        scope: Scope,
        config: Option<&PathBuf>,
        section: impl FnOnce(UpgradeConfiguration) -> UpgradeSettings,
        reporter: &Reporter,
    ) -> Result<Options> {
        let file = read_config(config, Purpose::Upgrade, reporter)?;
        let file = file.and_then(|documents| documents.upgrade).unwrap_or_default();
        let (timeouts, mut settings) = (file.timeouts.clone(), section(file));
        set(&mut settings.etcd_upgrade, self.etcd_upgrade);
        set(&mut settings.patches, self.patches.map(|directory| Some(Patches { directory: directory.into() })));
        Ok(Options {
            scope,
            settings,
            timeouts,
            reconfiguration: None,
            kubeconfig: self.kubeconfig,
            only_phase: None,
            confirm: None,
        })
    }
}

impl NodeFlags {
    fn options(self, scope: Scope, only_phase: Option<String>, reporter: &Reporter) -> Result<Options> {
        let section = |file: UpgradeConfiguration| if scope == Scope::Cluster { file.apply } else { file.node };
        let mut options = self.shared.options(scope, self.common.config.as_ref(), section, reporter)?;
        let settings = &mut options.settings;
        self.common.apply_to(&mut settings.ignore_preflight_errors, &mut settings.skip_phases, &mut settings.dry_run);
        set(&mut settings.certificate_renewal, self.certificate_renewal);
        Ok(Options { only_phase, ..options })
    }
}

impl Preview {
    fn options(
        self,
        section: impl FnOnce(UpgradeConfiguration) -> UpgradeSettings,
        matches: &ArgMatches,
        reporter: &Reporter,
    ) -> Result<Options> {
        let mut options = self.shared.options(Scope::Cluster, self.config.as_ref(), section, reporter)?;
        self.target.apply_to(&mut options, self.config, matches, reporter).map(|()| options)
    }
}

impl Target {
    fn apply_to(
        self,
        options: &mut Options,
        config: Option<PathBuf>,
        matches: &ArgMatches,
        reporter: &Reporter,
    ) -> Result<()> {
        let settings = &mut options.settings;
        if let Some(label) = matches.get_one::<String>(VERSION) {
            KubernetesVersion::from_label(label).map_err(|error| Failure::from(error).blame_input())?;
            settings.kubernetes_version.clone_from(label);
        }
        settings.allow_experimental_upgrades |= self.allow_experimental_upgrades;
        settings.allow_rc_upgrades |= self.allow_release_candidate_upgrades;
        settings.print_config |= self.print_config;
        let Some(path) = config.filter(|_| self.reconfigure) else { return Ok(()) };
        let target = || match settings.kubernetes_version.as_str() {
            "" => kubelet_version(),
            label if KubernetesVersion::is_open_label(label) => kubelet_version().map(|own| own.next_stable(None)),
            label => KubernetesVersion::from_label(label).ok(),
        };
        // A misspelt field would otherwise take a setting away.
        let documents =
            accepted(Documents::read_strictly(&path, careen_api::kubeadm::V1beta3::Deprecated, &target), reporter)?;
        if documents.cluster.is_none() && documents.kubelet.is_none() && documents.kube_proxy.is_none() {
            return Err(Failure::bad_input(format!(
                "{} has no configuration for the cluster, the kubelet or kube-proxy",
                path.display()
            )));
        }
        options.reconfiguration = Some(documents);
        Ok(())
    }
}
