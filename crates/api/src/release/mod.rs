//! All that differs between Kubernetes' minor releases. No other code compares a minor with a number.

mod table;
mod version;

use derive_more::Display;
use jiff::civil::Date;
use strum::VariantArray;

pub use self::table::ETCD_STEPPING_STONES;
use self::table::TABLE;
pub use self::version::{HostKubelet, KubernetesVersion, VersionError};

/// One minor release of Kubernetes, and what its own kubeadm does.
#[derive(Debug, Display, PartialEq, Eq)]
#[display("1.{minor}")]
pub struct Release {
    pub minor: u32,
    /// What the minor alone means: the patch that the tests have run, or else the newest known.
    pub patch: u32,
    /// Whether the tests have run its real programs. The other rows have only golden files.
    pub is_tested: bool,
    /// The last day of upstream's support.
    pub end_of_life: Date,

    /// Each with the first patch that has them, rising.
    images: &'static [(u32, ImageTags<'static>)],
    /// These three are versions without a `v`.
    pub containerd: &'static str,
    pub runc: &'static str,
    pub cni_plugins: &'static str,
    pub oldest_external_etcd: [u32; 3],

    /// kubeadm's feature gates. One that is not here has been removed.
    gates: &'static [(Gate, Stage)],
    pub reads_v1beta3: bool,
    /// The fields of `KubeletConfiguration` that the minor before lacks.
    new_kubelet_fields: &'static [&'static str],
    /// Those that the minor before still takes. A component does not start with one. A last `*` stands for any text.
    removed_flags: &'static [(Program, &'static [&'static str])],

    /// The kubelet is told the sandbox image by `--pod-infra-container-image`.
    pub names_pause_image: bool,
    /// The kubelet's `failCgroupV1` is true unless set.
    pub refuses_cgroup_v1: bool,
    /// Files have `creationTimestamp: null` and `preferences: {}`.
    pub writes_empty_fields: bool,
    pub names_probe_ports: bool,
    pub mounts_flex_volumes: bool,
    /// Otherwise they are sorted in among the default flags.
    pub keeps_order_of_extra_args: bool,
    /// What an empty `mode` of kube-proxy is written as.
    pub proxy_mode: &'static str,
    pub deprecates_ipvs: bool,
    /// No gate lets a static pod refer to a Secret or a ConfigMap.
    pub isolates_static_pods: bool,
    /// The controller manager's service accounts, beyond those of the oldest row.
    pub later_controllers: &'static [&'static str],
    /// From this patch, the API server reaches kubelets by a binding of its own, and not as an administrator.
    kubelet_client_is_bound_from: u32,

    /// Preflight warns of a runtime without the CRI call `RuntimeConfig`.
    pub wants_runtime_config: bool,
    /// Preflight tries a port on its component's address, and not on all.
    pub checks_ports_by_address: bool,
    /// A joining member waits for a quorum of etcd, and not for every member.
    pub joins_etcd_with_quorum: bool,
    /// A single phase of `init` calls this host's API server too, and not the cluster's endpoint.
    pub phases_call_local_server: bool,
}

/// The tags of the images that are not released with Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageTags<'a> {
    pub etcd: &'a str,
    pub coredns: &'a str,
    pub pause: &'a str,
}

impl ImageTags<'_> {
    /// The defaults of that release's own kubeadm.
    pub fn of_kubeadm(kubernetes: &KubernetesVersion) -> Self {
        let release = Release::of(kubernetes);
        let reached = release.images.iter().rfind(|(first, _)| release.has_reached(kubernetes, *first));
        reached.unwrap_or(&release.images[0]).1
    }
}

/// kubeadm's feature gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum Gate {
    KubeletLocalMode,
    NodeLocalCriSocket,
    PublicKeysEcdsa,
    RootlessControlPlane,
    WaitForAllComponents,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Off,
    On,
    /// On, whatever the configuration says.
    Locked,
}

impl Gate {
    pub fn name(self) -> &'static str {
        match self {
            Self::KubeletLocalMode => "ControlPlaneKubeletLocalMode",
            Self::NodeLocalCriSocket => "NodeLocalCRISocket",
            Self::PublicKeysEcdsa => "PublicKeysECDSA",
            Self::RootlessControlPlane => "RootlessControlPlane",
            Self::WaitForAllComponents => "WaitForAllControlPlaneComponents",
        }
    }
}

/// A program that takes flags from `extraArgs` or `kubeletExtraArgs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Kubelet,
    ControllerManager,
    Etcd,
}

impl Release {
    /// Oldest first, with no minor left out.
    pub const ALL: &'static [Self] = &TABLE;
    pub const OLDEST: &'static Self = &Self::ALL[0];
    pub const NEWEST: &'static Self = &Self::ALL[Self::ALL.len() - 1];
    pub const NEWEST_TESTED: &'static Self = {
        let mut index = Self::ALL.len() - 1;
        while !Self::ALL[index].is_tested {
            index -= 1;
        }
        &Self::ALL[index]
    };

    /// A version outside the table gets the nearest row.
    pub fn of(version: &KubernetesVersion) -> &'static Self {
        Self::ALL.iter().rfind(|row| (1, row.minor) <= (version.major, version.minor)).unwrap_or(Self::OLDEST)
    }

    /// What its minor alone means.
    pub const fn version(&self) -> KubernetesVersion {
        KubernetesVersion::new(1, self.minor, self.patch)
    }

    pub fn has_ended(&self, today: Date) -> bool {
        today > self.end_of_life
    }

    /// `None` for a gate that has been removed.
    pub fn stage(&self, gate: Gate) -> Option<Stage> {
        self.gates.iter().find(|(known, _)| *known == gate).map(|(_, stage)| *stage)
    }

    /// `given` is the configuration's value. A removed gate stays as it last stood by default.
    pub fn is_on(&self, gate: Gate, given: Option<bool>) -> bool {
        match self.stage(gate) {
            Some(Stage::Locked) => true,
            Some(stage) => given.unwrap_or(stage == Stage::On),
            None => Self::ALL.iter().rev().find_map(|row| row.stage(gate)).is_some_and(|last| last != Stage::Off),
        }
    }

    /// The later release that brings this field of `KubeletConfiguration`, if this one lacks it.
    pub fn kubelet_field_comes_in(&self, field: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|row| row.minor > self.minor && row.new_kubelet_fields.contains(&field))
    }

    /// This release or an earlier one, if it took the flag away.
    pub fn flag_went_in(&self, program: Program, flag: &str) -> Option<&'static Self> {
        let fits = |name: &&str| name.strip_suffix('*').map_or(*name == flag, |start| flag.starts_with(start));
        let removes = |row: &Self| row.removed_flags.iter().any(|(of, flags)| *of == program && flags.iter().any(fits));
        Self::ALL.iter().find(|row| row.minor <= self.minor && removes(row))
    }

    /// Whether that version's kubeadm leaves the administrators' group out of the API server's kubelet certificate.
    pub fn binds_kubelet_client(version: &KubernetesVersion) -> bool {
        let release = Self::of(version);
        release.has_reached(version, release.kubelet_client_is_bound_from)
    }

    fn has_reached(&self, version: &KubernetesVersion, patch: u32) -> bool {
        (version.major, version.minor, version.patch) >= (1, self.minor, patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> KubernetesVersion {
        text.parse().unwrap()
    }

    #[test]
    fn no_minor_is_left_out_and_a_version_outside_gets_the_nearest_row() {
        assert!(Release::ALL.windows(2).all(|pair| pair[0].minor + 1 == pair[1].minor));
        assert_eq!(Release::of(&version("1.30.2")), Release::OLDEST);
        assert_eq!(Release::of(&version("1.35.0-rc.1")).minor, 35);
        assert_eq!(["1.99.0", "2.0.0"].map(|text| Release::of(&version(text))), [Release::NEWEST; 2]);
    }

    #[test]
    fn a_patch_can_change_tags_and_rights() {
        let etcd = |text| ImageTags::of_kubeadm(&version(text)).etcd;
        assert_eq!(["1.33.5", "1.33.6", "1.37.0"].map(etcd), ["3.5.21-0", "3.5.24-0", "3.7.0-0"]);
        let is_bound = |text| Release::binds_kubelet_client(&version(text));
        assert_eq!(["1.35.4", "1.35.5", "1.36.0", "1.99.0"].map(is_bound), [false, true, false, true]);
    }

    #[test]
    fn a_gate_is_chosen_then_locked_then_gone() {
        let with = |gate, given| Release::ALL.iter().map(|row| row.is_on(gate, given)).take(5).collect::<Vec<_>>();
        assert_eq!(with(Gate::NodeLocalCriSocket, None), [false, true, true, true, true]);
        assert_eq!(with(Gate::NodeLocalCriSocket, Some(false)), [false, false, false, true, true]);
        assert_eq!(with(Gate::PublicKeysEcdsa, Some(true)), [true, true, true, true, false]);
    }
}
