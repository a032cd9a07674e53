//! What each phase writes, as plain data.
//!
//! Nothing below this module waits or uses the network, and only [`Disk`] writes. The time and new keys are passed
//! in. A planner reads what is already on the disk, and only a renewal replaces a key.

pub(crate) mod addons;
pub(crate) mod bootstrap;
pub(crate) mod certificates;
pub(crate) mod controller_accounts;
mod disk;
mod flags;
#[cfg(test)]
mod golden;
pub(crate) mod images;
pub(crate) mod issuance;
mod keys;
pub(crate) mod kubeconfigs;
pub(crate) mod kubelet;
pub(crate) mod manifests;
mod names;
pub(crate) mod non_root;
mod objects;
pub(crate) mod reissue;
pub(crate) mod renewal;
pub(crate) mod rotation;
pub(crate) mod shared_certificates;
pub(crate) mod stored_config;

use std::path::{Path, PathBuf};

use careen_api::patches::{self, Patch, PatchType, Target};
use careen_core::{Failure, Result};
use itertools::Itertools;
use serde_json::Value;

pub(crate) use self::disk::Disk;
pub(crate) use self::keys::Keys;
use crate::ownership::{Grant, Ids};
use crate::users::Accounts;

pub(crate) const PUBLIC: u32 = 0o644;
pub(crate) const PRIVATE: u32 = 0o600;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// A line of kubeadm's output.
    Say(String),
    Warn(String),
    /// Makes a folder that only root can enter, unless it exists.
    PrivateFolder(PathBuf),
    /// A file that exists keeps its owner and its mode.
    Write {
        path: PathBuf,
        content: String,
        mode: u32,
    },
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    /// Creates the control plane's users, unless they exist.
    Accounts(Accounts),
    Grant {
        path: PathBuf,
        grant: Grant,
    },
    GiveTree {
        path: PathBuf,
        ids: Ids,
    },
}

/// Changes to this host's files, in an order that is safe to interrupt.
#[derive(Debug, Default, PartialEq, Eq)]
#[must_use]
pub(crate) struct Plan(Vec<Action>);

impl Plan {
    fn saying(line: impl Into<String>) -> Self {
        Self(vec![Action::Say(line.into())])
    }

    /// What it would leave in that file.
    pub(crate) fn written(&self, file: &Path) -> Option<&str> {
        self.0.iter().rev().find_map(|action| match action {
            Action::Write { path, content, .. } if path == file => Some(&**content),
            _ => None,
        })
    }

    /// Takes out the writing of that file, as a plan of its own.
    pub(crate) fn postpone(&mut self, file: &Path) -> Self {
        Self(self.0.extract_if(.., |action| matches!(action, Action::Write { path, .. } if path == file)).collect())
    }

    fn say(&mut self, line: impl Into<String>) {
        self.0.push(Action::Say(line.into()));
    }

    fn warn(&mut self, line: impl Into<String>) {
        self.0.push(Action::Warn(line.into()));
    }

    pub(crate) fn write(&mut self, path: impl Into<PathBuf>, content: impl Into<String>, mode: u32) {
        self.0.push(Action::Write { path: path.into(), content: content.into(), mode });
    }

    fn patch(&mut self, patches: &[Patch], target: Target, object: &mut Value) -> Result<()> {
        self.0.extend(patch(patches, target, object)?.into_iter().map(Action::Say));
        Ok(())
    }
}

/// Returns kubeadm's line for each patch applied.
fn patch(patches: &[Patch], target: Target, object: &mut Value) -> Result<Vec<String>> {
    patches::apply(patches, target, object).map_err(|error| Failure::from(error).blame_input())?;
    let line = |patch: &Patch| {
        let kind = match patch.kind {
            PatchType::Strategic => "strategic-merge",
            PatchType::Merge => "merge",
            PatchType::Json => "json",
        };
        format!(r#"[patches] Applied patch of type "application/{kind}-patch+json" to target "{target}""#)
    };
    Ok(patches.iter().filter(|patch| patch.target == target).map(line).collect())
}

/// A list as Go prints one.
pub(crate) fn bracketed(items: impl IntoIterator<Item: std::fmt::Display>) -> String {
    format!("[{}]", items.into_iter().join(" "))
}
