//! Where careen keeps things on a host.

pub(crate) const PROGRAM: &str = "/opt/careen/bin/careen";
/// A folder for each Kubernetes version's programs.
pub(crate) const RELEASES: &str = "/opt/careen/releases";
/// A link to the one that runs.
pub(crate) const CURRENT: &str = "/opt/careen/current";
/// In a release's folder until its kubelet has started, if the kubelet before was of another minor.
pub(crate) const OTHER_MINOR: &str = "other-minor";
/// What is being received.
pub(crate) const INCOMING: &str = "/opt/careen/incoming";
pub(crate) const PATH: &str =
    "/opt/careen/bin:/opt/careen/current/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// On control planes. A backup has all of this folder.
pub(crate) const STATE: &str = "/etc/careen/cluster.json";
pub(crate) const MACHINES: &str = "/etc/careen/machines.yaml";
pub(crate) const SECRET: &str = "/etc/careen/machine-secret";
/// The user's variables for careen's services.
pub(crate) const ENVIRONMENT: &str = "/etc/careen/environment";
pub(crate) const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";

/// Says whose the host is. It is written first and removed last.
pub(crate) const MEMBER: &str = "/var/lib/careen/member.json";
/// The digest of the settings that have been applied.
pub(crate) const APPLIED: &str = "/var/lib/careen/settings.sha256";

/// Names a file that is locked for as long as the caller's session lasts.
pub(crate) const SESSION_VARIABLE: &str = "CAREEN_SESSION";
