//! The table of versions. After the first, a row lists what changed.
//!
//! A new row needs golden files in `kubeadm/src/plan/golden`, and its new kubelet fields in `component_fields.yaml`.

use jiff::civil::date;

use super::Gate::{KubeletLocalMode, NodeLocalCriSocket, PublicKeysEcdsa, RootlessControlPlane, WaitForAllComponents};
use super::Stage::{Locked, Off, On};
use super::{ImageTags, Program, Release};

pub(super) const TABLE: [Release; 5] = [V1_33, V1_34, V1_35, V1_36, V1_37];

/// For each minor of etcd, the tag of the oldest release from which its upgrade guide allows the next.
pub const ETCD_STEPPING_STONES: [&str; 2] = ["3.5.32-0", "3.6.11-0"];

const V1_33: Release = Release {
    minor: 33,
    patch: 4,
    is_tested: true,
    end_of_life: date(2026, 6, 28),
    images: &[
        (0, ImageTags { etcd: "3.5.21-0", coredns: "v1.12.0", pause: "3.10" }),
        (6, ImageTags { etcd: "3.5.24-0", coredns: "v1.12.0", pause: "3.10" }),
    ],
    containerd: "1.7.33",
    runc: "1.4.3",
    cni_plugins: "1.9.1",
    oldest_external_etcd: [3, 5, 11],
    gates: &[
        (KubeletLocalMode, On),
        (NodeLocalCriSocket, Off),
        (PublicKeysEcdsa, Off),
        (RootlessControlPlane, Off),
        (WaitForAllComponents, On),
    ],
    reads_v1beta3: true,
    new_kubelet_fields: &[],
    removed_flags: &[],
    names_pause_image: true,
    refuses_cgroup_v1: false,
    writes_empty_fields: true,
    names_probe_ports: false,
    mounts_flex_volumes: true,
    keeps_order_of_extra_args: false,
    proxy_mode: "",
    deprecates_ipvs: false,
    isolates_static_pods: false,
    later_controllers: &[],
    kubelet_client_is_bound_from: 12,
    wants_runtime_config: false,
    checks_ports_by_address: false,
    joins_etcd_with_quorum: false,
    phases_call_local_server: false,
};

const V1_34: Release = Release {
    minor: 34,
    patch: 3,
    is_tested: true,
    end_of_life: date(2026, 10, 27),
    images: &[
        (0, ImageTags { etcd: "3.6.4-0", coredns: "v1.12.1", pause: "3.10.1" }),
        (2, ImageTags { etcd: "3.6.5-0", coredns: "v1.12.1", pause: "3.10.1" }),
    ],
    gates: &[
        (KubeletLocalMode, On),
        (NodeLocalCriSocket, On),
        (PublicKeysEcdsa, Off),
        (RootlessControlPlane, Off),
        (WaitForAllComponents, On),
    ],
    writes_empty_fields: false,
    names_probe_ports: true,
    later_controllers: &["resource-claim-controller", "volumeattributesclass-protection-controller"],
    kubelet_client_is_bound_from: 8,
    ..V1_33
};

const V1_35: Release = Release {
    minor: 35,
    patch: 9,
    is_tested: false,
    end_of_life: date(2027, 2, 28),
    images: &[(0, ImageTags { etcd: "3.6.6-0", coredns: "v1.13.1", pause: "3.10.1" })],
    containerd: "2.3.4",
    oldest_external_etcd: [3, 5, 24],
    gates: &[(KubeletLocalMode, Locked), (NodeLocalCriSocket, On), (PublicKeysEcdsa, Off), (RootlessControlPlane, Off)],
    removed_flags: &[(Program::Kubelet, &["pod-infra-container-image"])],
    names_pause_image: false,
    refuses_cgroup_v1: true,
    deprecates_ipvs: true,
    kubelet_client_is_bound_from: 5,
    wants_runtime_config: true,
    ..V1_34
};

const V1_36: Release = Release {
    minor: 36,
    patch: 6,
    is_tested: false,
    end_of_life: date(2027, 6, 28),
    images: &[(0, ImageTags { etcd: "3.6.8-0", coredns: "v1.14.2", pause: "3.10.2" })],
    gates: &[(NodeLocalCriSocket, Locked), (PublicKeysEcdsa, Off), (RootlessControlPlane, Off)],
    new_kubelet_fields: &["memoryReservationPolicy", "tlsCurvePreferences"],
    removed_flags: &[],
    mounts_flex_volumes: false,
    keeps_order_of_extra_args: true,
    kubelet_client_is_bound_from: 1,
    ..V1_35
};

const V1_37: Release = Release {
    minor: 37,
    patch: 2,
    is_tested: false,
    end_of_life: date(2027, 10, 28),
    images: &[(0, ImageTags { etcd: "3.7.0-0", coredns: "v1.14.6", pause: "3.10.2" })],
    gates: &[(RootlessControlPlane, Off)],
    reads_v1beta3: false,
    new_kubelet_fields: &["defaultPodSysctls"],
    removed_flags: &[
        (Program::Kubelet, CADVISOR_FLAGS),
        (Program::ControllerManager, &["concurrent-service-syncs"]),
        (Program::Etcd, &["experimental-*"]),
    ],
    proxy_mode: "iptables",
    isolates_static_pods: true,
    kubelet_client_is_bound_from: 0,
    checks_ports_by_address: true,
    joins_etcd_with_quorum: true,
    phases_call_local_server: true,
    ..V1_36
};

const CADVISOR_FLAGS: &[&str] = &[
    "application-metrics-count-limit",
    "boot-id-file",
    "container-hints",
    "containerd",
    "containerd-namespace",
    "enable-load-reader",
    "event-storage-age-limit",
    "event-storage-event-limit",
    "global-housekeeping-interval",
    "log-cadvisor-usage",
    "machine-id-file",
    "storage-driver-*",
];
