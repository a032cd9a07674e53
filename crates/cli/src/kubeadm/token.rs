//! The command line of `token`.

use std::path::PathBuf;

use careen_api::kubeadm::{self, Documents, Duration, InitConfiguration};
use careen_core::{Context, Failure, Reporter, Result};
use careen_kubeadm::tokens::{Listed, Tokens};
use careen_pki::{BootstrapToken, CertificateKey};
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};
use jiff::Timestamp;

use super::common::validated;
use super::files::{ConfigFlag, warn_if_overruled};
use super::formats::{OutputFlags, columns, short_duration};
use crate::output;

pub(super) const NAME: &str = "token";

#[derive(Args)]
struct Flags {
    /// The cluster's kubeconfig [default: the first that exists of $KUBECONFIG or ~/.kube/config, and admin.conf]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Print what would be done, and do nothing
    #[arg(long, global = true)]
    dry_run: bool,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Create a token in the cluster, and print it
    Create(Create),
    /// List the cluster's tokens
    List(OutputFlags),
    /// Delete tokens from the cluster
    Delete {
        /// A whole token, or its first six characters
        #[arg(required = true, value_name = "TOKEN")]
        tokens: Vec<String>,
    },
    /// Print a random token, without creating it in the cluster
    Generate,
}

#[derive(Args)]
struct Create {
    /// The token, as [a-z0-9]{6}.[a-z0-9]{16} [default: a random one]
    token: Option<String>,
    #[command(flatten)]
    config: ConfigFlag,
    /// How long the token lasts; 0 is for ever [default: 24h]
    #[arg(long, conflicts_with = "config", value_name = "DURATION")]
    ttl: Option<Duration>,
    /// What the token may be used for [default: signing,authentication]
    #[arg(long, conflicts_with = "config", value_delimiter = ',')]
    usages: Vec<String>,
    /// The groups that its holder is in [default: system:bootstrappers:kubeadm:default-node-token]
    #[arg(long, conflicts_with = "config", value_delimiter = ',')]
    groups: Vec<String>,
    /// What the token is for
    #[arg(long, conflicts_with = "config", value_name = "TEXT")]
    description: Option<String>,
    /// Print the whole command that joins a node with the token
    #[arg(long)]
    print_join_command: bool,
    /// Make the printed command join a control plane, with this key of the uploaded certificates
    #[arg(long, requires = "print_join_command", value_name = "KEY")]
    certificate_key: Option<String>,
}

pub(super) fn command() -> Command {
    Flags::augment_args(Command::new(NAME)).about("Manage the bootstrap tokens that nodes join with")
}

pub(super) async fn run(matches: &ArgMatches, reporter: &Reporter) -> Result<()> {
    let Flags { kubeconfig, dry_run, action } = Flags::from_arg_matches(matches)?;
    let cluster = Tokens::connect(kubeconfig.as_deref(), dry_run);
    match action {
        Action::Generate => output::print(&format!("{}\n", BootstrapToken::generate()?)),
        Action::Create(create) => {
            let (init, key) = (create.configuration(reporter)?, create.certificate_key()?);
            let cluster = cluster.await?;
            // Before any token is made, since this may fail.
            let discovery = create.print_join_command.then(|| cluster.discovery()).transpose()?;
            let mut created = Vec::new();
            for settings in init.bootstrap_tokens {
                created.push(cluster.create(settings, &init.timeouts, reporter).await?);
            }
            let token = created.first().context("the file has no bootstrap token")?;
            output::print(&match discovery {
                Some((endpoint, pins)) => join_command(&endpoint, token, &pins, key),
                None => format!("{token}\n"),
            })
        }
        Action::List(flags) => {
            let format = flags.format()?;
            let tokens = cluster.await?.list(reporter).await?;
            format.print("BootstrapToken", &tokens, || table(&tokens, Timestamp::now()))
        }
        Action::Delete { tokens } => {
            let ids = tokens.iter().map(|token| BootstrapToken::id_in(token)).collect::<Result<Vec<_>, _>>();
            let ids = ids.map_err(|error| Failure::from(error).blame_input().hint("give a token or its ID"))?;
            let cluster = cluster.await?;
            for id in ids {
                cluster.delete(id, reporter).await?;
                reporter.note(format!("bootstrap token {id:?} deleted"));
            }
            Ok(())
        }
    }
}

impl Create {
    fn configuration(&self, reporter: &Reporter) -> Result<InitConfiguration> {
        if let Some(file) = self.config.read(reporter)? {
            warn_if_overruled("the token argument", self.token.is_some(), reporter);
            return Ok(file.init);
        }
        let defaults = kubeadm::BootstrapToken::default();
        let list = |given: &[String], default| {
            let given: Vec<_> = given.iter().filter(|item| !item.is_empty()).cloned().collect();
            if given.is_empty() { default } else { given }
        };
        let settings = kubeadm::BootstrapToken {
            token: self.token.clone().unwrap_or_default(),
            description: self.description.clone().unwrap_or_default(),
            ttl: self.ttl.unwrap_or(defaults.ttl),
            expires: None,
            usages: list(&self.usages, defaults.usages),
            groups: list(&self.groups, defaults.groups),
        };
        let init = Some(InitConfiguration { bootstrap_tokens: vec![settings], ..InitConfiguration::default() });
        Ok(validated(Documents { init, ..Documents::default() }, reporter)?.init.unwrap_or_default())
    }

    fn certificate_key(&self) -> Result<Option<CertificateKey>> {
        let key = self.certificate_key.as_deref().filter(|key| !key.is_empty()).map(str::parse).transpose();
        key.context("could not use --certificate-key").map_err(Failure::blame_input)
    }
}

/// Callers append flags to the worker's command, and rely on the space at its end.
fn join_command(endpoint: &str, token: &BootstrapToken, pins: &[String], key: Option<CertificateKey>) -> String {
    let pins: String = pins.iter().map(|pin| format!("--discovery-token-ca-cert-hash {pin} ")).collect();
    let control_plane = key.map(|key| format!("--control-plane --certificate-key {key}")).unwrap_or_default();
    format!("{} join {endpoint} --token {token} {pins}{control_plane}\n", super::program())
}

/// As in kubeadm, the header is aligned with the first row alone, and an empty list has none.
fn table(tokens: &[Listed], now: Timestamp) -> String {
    let mut header = Some(&["TOKEN", "TTL", "EXPIRES", "USAGES", "DESCRIPTION", "EXTRA GROUPS"][..]);
    let or_none = |text: String| if text.is_empty() { "<none>".to_owned() } else { text };
    let lines = |token: &Listed| {
        let (ttl, expires) = match token.expires {
            Some(end) => (short_duration(end.duration_since(now).as_secs()), end.to_string()),
            None => ("<forever>".to_owned(), "<never>".to_owned()),
        };
        let row = vec![
            token.token.clone(),
            format!("{ttl:9}"),
            expires,
            format!("{:22}", or_none(token.usages.join(","))),
            format!("{:56}", or_none(token.description.replace(char::is_control, " "))),
            or_none(token.groups.join(",")),
        ];
        columns(header.take(), [row])
    };
    tokens.iter().map(lines).collect()
}
