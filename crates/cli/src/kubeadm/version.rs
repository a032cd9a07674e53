//! `version`: careen's own, or under the name kubeadm the Kubernetes release that it stands in for.

use careen_api::KubernetesVersion;
use careen_core::Result;
use careen_kubeadm::config::default_cluster;
use clap::{ArgMatches, Args, Command, FromArgMatches, ValueEnum};
use serde_json::json;

use crate::output;

pub(super) const NAME: &str = "version";
const CAREEN: &str = env!("CARGO_PKG_VERSION");

#[derive(Args)]
struct Flags {
    /// The output format
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Short,
    Json,
    Yaml,
}

pub(super) fn command() -> Command {
    Flags::augment_args(Command::new(NAME)).about("Print the version")
}

pub(super) fn run(matches: &ArgMatches) -> Result<()> {
    let (short, line, data) = if super::is_kubeadm() {
        let release = default_cluster().kubernetes_version;
        let (major, minor, platform) = (release.major.to_string(), release.minor.to_string(), platform());
        let line = format!(
            "kubeadm version: &version.Info{{Major:\"{major}\", Minor:\"{minor}\", EmulationMajor:\"\", \
             EmulationMinor:\"\", MinCompatibilityMajor:\"\", MinCompatibilityMinor:\"\", GitVersion:\"{release}\", \
             GitCommit:\"\", GitTreeState:\"\", BuildDate:\"\", GoVersion:\"\", Compiler:\"careen-{CAREEN}\", \
             Platform:\"{platform}\"}}"
        );
        let client = json!({
            "major": major, "minor": minor, "gitVersion": release, "gitCommit": "", "gitTreeState": "",
            "buildDate": "", "goVersion": "", "compiler": format!("careen-{CAREEN}"), "platform": platform,
        });
        (release.to_string(), line, json!({"clientVersion": client}))
    } else {
        let data = json!({"version": CAREEN, "kubernetesVersion": KubernetesVersion::DEFAULT, "platform": platform()});
        (CAREEN.to_owned(), format!("careen {CAREEN}"), data)
    };
    let text = match Flags::from_arg_matches(matches)?.output {
        None => line,
        Some(Format::Short) => short,
        Some(Format::Json) => serde_json::to_string_pretty(&data)?,
        Some(Format::Yaml) => careen_api::yaml::to_string(&data)?,
    };
    output::print(&(text + "\n"))
}

fn platform() -> String {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{}/{architecture}", std::env::consts::OS)
}
