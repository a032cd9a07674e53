//! The flags that `init` and `join` share, and the reading of `--config`.

use std::path::PathBuf;

use careen_api::kubeadm::{Documents, NodeRegistration, Patches, Purpose};
use careen_api::{Problem, Problems};
use careen_runtime::{Failure, Reporter, Result};
use clap::Args;

/// Each is global, because callers put flags both before and after the name of a phase.
#[derive(Args)]
pub(super) struct Common {
    /// A kubeadm configuration file
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Phases to leave out, such as addon/kube-proxy
    #[arg(long, global = true, value_delimiter = ',', value_name = "PHASES")]
    skip_phases: Option<Vec<String>>,
    /// Checks whose errors become warnings, or "all"
    #[arg(long, global = true, value_delimiter = ',', value_name = "CHECKS")]
    ignore_preflight_errors: Vec<String>,
    /// A folder of patches, each named target[suffix][+type].yaml
    #[arg(long, global = true, value_name = "DIR")]
    patches: Option<PathBuf>,
}

impl Common {
    pub(super) fn read_config(&self, purpose: Purpose, reporter: &Reporter) -> Result<Option<Documents>> {
        let Some(path) = &self.config else { return Ok(None) };
        let (documents, warnings) = Documents::read_for(purpose, path).map_err(refusal)?;
        warn(&warnings, reporter);
        Ok(Some(documents))
    }

    /// As in kubeadm, ignored checks add to the file's, and the other two replace the file's.
    pub(super) fn apply_to(
        self,
        node: &mut NodeRegistration,
        skip_phases: &mut Vec<String>,
        patches: &mut Option<Patches>,
    ) {
        node.ignore_preflight_errors.extend(self.ignore_preflight_errors.into_iter().filter(|check| !check.is_empty()));
        if let Some(phases) = self.skip_phases {
            *skip_phases = phases;
        }
        if let Some(directory) = self.patches {
            *patches = Some(Patches { directory });
        }
    }
}

/// Holds documents that were made from flags to the rules of a file.
pub(super) fn validated(mut documents: Documents, reporter: &Reporter) -> Result<Documents> {
    warn(&documents.validate().map_err(refusal)?, reporter);
    Ok(documents)
}

fn warn(warnings: &[Problem], reporter: &Reporter) {
    warnings.iter().for_each(|warning| reporter.warn(warning.to_string()));
}

fn refusal(problems: Problems) -> Failure {
    Failure::bad_input("the configuration is not valid").because(problems.to_string())
}
