//! Whether a host can be a node, as far as that shows before anything is installed. No I/O.

use careen_api::agent::VERIFIER_PORT;
use careen_api::cluster::{API_SERVER_PORT, FullSpec, HOST_BALANCER, Role};
use itertools::Itertools;

use crate::placement::Standing;
use crate::survey::Survey;

/// A new certificate is backdated by five minutes, and two hosts may be off in opposite ways.
const LARGEST_CLOCK_OFFSET: i64 = 120;
const LEAST_ROOM_KIB: u64 = 3 << 20;
const LEAST_MEMORY_KIB: u64 = 1700 << 10;
const NODE_PORTS: [u16; 3] = [10248, 10250, HOST_BALANCER.port()];
const CONTROL_PLANE_PORTS: [u16; 6] = [API_SERVER_PORT, 2379, 2380, 10257, 10259, VERIFIER_PORT];

/// Each completes a sentence that begins with the host's address.
pub(crate) fn problems(survey: &Survey, role: Role, standing: Standing, spec: &FullSpec) -> Vec<String> {
    let Survey { system, processor, lacks, clock_offset, cpus, .. } = survey;
    if system != "Linux" {
        return vec![format!("runs {system}, not Linux")];
    }
    let (is_control_plane, is_new) = (role == Role::ControlPlane, standing == Standing::Blank);
    let ignored = &spec.init.node_registration.ignore_preflight_errors;
    let is_checked = |check: &str| !ignored.iter().any(|it| it.eq_ignore_ascii_case(check) || it == "all");
    let ports = NODE_PORTS.iter().chain(CONTROL_PLANE_PORTS.iter().filter(|_| is_control_plane));
    let taken = ports.filter(|port| survey.listening.contains(port) && is_checked(&format!("Port-{port}"))).join(", ");
    let greeting = survey.greeting.as_deref().unwrap_or_default();
    let problems = [
        (!["x86_64", "aarch64"].contains(&&**processor), format!("has a {processor} processor, not amd64 or arm64")),
        (!lacks.is_empty(), format!("lacks {}", lacks.join(", "))),
        (survey.greeting.is_some(), format!("prints {greeting:?} at each login, which would get into copied files")),
        (
            clock_offset.abs() > LARGEST_CLOCK_OFFSET,
            format!("has a clock that is {clock_offset:+} s off this machine's"),
        ),
        (is_new && !taken.is_empty(), format!("has something listening on port {taken}")),
        (
            is_new && survey.has_swap && spec.kubelet["failSwapOn"] != false,
            "has swap on; turn it off, or set failSwapOn: false in a KubeletConfiguration".into(),
        ),
        (is_new && survey.room_kib < LEAST_ROOM_KIB, "has less than 3 GiB free in /var/lib".into()),
        (
            is_new && is_control_plane && *cpus < 2 && is_checked("NumCPU"),
            format!("has {cpus} processor, and a control plane needs 2"),
        ),
        (
            is_new && is_control_plane && survey.memory_kib < LEAST_MEMORY_KIB && is_checked("Mem"),
            format!("has {} MiB of memory, and a control plane needs 1700", survey.memory_kib >> 10),
        ),
    ];
    problems.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}

#[cfg(test)]
mod tests {
    use careen_api::cluster::{ClusterFile, Resolved, expand};

    use super::*;

    #[test]
    fn all_of_a_host_s_problems_are_found_and_a_member_s_own_ports_are_none() {
        let spec = expand(&ClusterFile::default(), &Resolved::default()).unwrap();
        let (system, processor, lacks) = ("Linux".into(), "riscv64".into(), vec!["systemd".into(), "iptables".into()]);
        let survey = Survey {
            system,
            processor,
            lacks,
            clock_offset: -300,
            cpus: 1,
            listening: vec![22, 6443],
            ..Survey::default()
        };
        assert_eq!(
            problems(&survey, Role::ControlPlane, Standing::Blank, &spec),
            [
                "has a riscv64 processor, not amd64 or arm64",
                "lacks systemd, iptables",
                "has a clock that is -300 s off this machine's",
                "has something listening on port 6443",
                "has less than 3 GiB free in /var/lib",
                "has 1 processor, and a control plane needs 2",
                "has 0 MiB of memory, and a control plane needs 1700",
            ]
        );
        assert_eq!(problems(&survey, Role::Worker, Standing::Blank, &spec).len(), 4);
        assert_eq!(problems(&survey, Role::ControlPlane, Standing::Member, &spec).len(), 3);
    }
}
