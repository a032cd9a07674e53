//! `UpgradeConfiguration`: a section for each command of `upgrade`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{Patches, PullPolicy, Timeouts};
use crate::check::Findings;
use crate::{KubernetesVersion, is_unset};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
pub struct UpgradeConfiguration {
    pub apply: UpgradeSettings,
    pub diff: UpgradeDiff,
    pub node: UpgradeSettings,
    pub plan: UpgradePlan,
    pub timeouts: Timeouts,
}

/// For `apply`, and for `node`, which has no use for the fields about the version and the question.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpgradeSettings {
    pub kubernetes_version: String,
    pub allow_experimental_upgrades: bool,
    #[serde(rename = "allowRCUpgrades")]
    pub allow_rc_upgrades: bool,
    #[default(true)]
    #[serde_with(skip_apply)]
    pub certificate_renewal: bool,
    pub dry_run: bool,
    #[default(true)]
    #[serde_with(skip_apply)]
    pub etcd_upgrade: bool,
    pub force_upgrade: bool,
    pub ignore_preflight_errors: Vec<String>,
    pub patches: Option<Patches>,
    pub print_config: bool,
    pub skip_phases: Vec<String>,
    #[serde_with(skip_apply)]
    pub image_pull_policy: PullPolicy,
    #[default(true)]
    #[serde_with(skip_apply)]
    pub image_pull_serial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpgradeDiff {
    #[serde(skip_serializing_if = "is_unset")]
    pub kubernetes_version: String,
    /// 3 unless given.
    #[serde(skip_serializing_if = "is_unset")]
    pub context_lines: Option<u16>,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_unset")])]
#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpgradePlan {
    pub kubernetes_version: String,
    pub allow_experimental_upgrades: bool,
    #[serde(rename = "allowRCUpgrades")]
    pub allow_rc_upgrades: bool,
    pub dry_run: bool,
    #[default(true)]
    #[serde_with(skip_apply)]
    pub etcd_upgrade: bool,
    pub ignore_preflight_errors: Vec<String>,
    pub print_config: bool,
}

impl From<UpgradePlan> for UpgradeSettings {
    fn from(plan: UpgradePlan) -> Self {
        Self {
            kubernetes_version: plan.kubernetes_version,
            allow_experimental_upgrades: plan.allow_experimental_upgrades,
            allow_rc_upgrades: plan.allow_rc_upgrades,
            etcd_upgrade: plan.etcd_upgrade,
            ignore_preflight_errors: plan.ignore_preflight_errors,
            print_config: plan.print_config,
            ..Self::default()
        }
    }
}

impl UpgradeConfiguration {
    pub(super) fn check(&self, findings: &mut Findings) {
        let versions = [
            ("apply", &self.apply.kubernetes_version),
            ("diff", &self.diff.kubernetes_version),
            ("plan", &self.plan.kubernetes_version),
        ];
        for (section, version) in versions.into_iter().filter(|(_, version)| !version.is_empty()) {
            findings.check(format!("{section}.kubernetesVersion"), KubernetesVersion::from_label(version).map(drop));
        }
        if !self.node.kubernetes_version.is_empty() {
            findings.error("node.kubernetesVersion", "a node takes the version that `upgrade apply` gave the cluster");
        }
    }
}
