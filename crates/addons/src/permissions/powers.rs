//! What objects can do that RBAC does not show.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::needs::{bound_role, is_aggregated};
use crate::object::{ADMISSION, Fields, Object, ObjectId, Phase, RBAC};

/// Each is one fact, so that a change to an image or a label leaves them as they were.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Power {
    pub kind: PowerKind,
    /// The object that has it, such as `DaemonSet kube-system/agent`.
    pub object: String,
    /// The path, capability, account, role or resource, for the kinds that have one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PowerKind {
    Privileged,
    HostPath,
    HostProcesses,
    Capability,
    Unconfined,
    HostPathReadOnly,
    HostNetwork,
    HostPort,
    ForeignAccount,
    ExistingAccount,
    ForeignSecret,
    ForeignRole,
    GrantsToOthers,
    AggregatedRole,
    AggregationLabel,
    ChangesRequests,
    ChecksRequests,
    OutsideWebhook,
    ApiService,
    ExternalAddress,
    PodSecurity,
}

/// Those that the baseline Pod Security Standard lets a container add.
const HARMLESS_CAPABILITIES: &str =
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";

pub(super) fn of(objects: &[Object]) -> BTreeSet<Power> {
    let shipped = objects.iter().map(Object::id).collect();
    let mut powers = BTreeSet::new();
    for object in objects {
        Search { object, shipped: &shipped, powers: &mut powers }.run();
    }
    powers
}

struct Search<'a> {
    object: &'a Object,
    shipped: &'a BTreeSet<&'a ObjectId>,
    powers: &'a mut BTreeSet<Power>,
}

impl Search<'_> {
    fn add(&mut self, kind: PowerKind, detail: impl Into<String>) {
        self.powers.insert(Power { kind, object: self.object.id().to_string(), detail: detail.into() });
    }

    /// For an account or a Secret in the object's own namespace.
    fn add_unless_shipped(&mut self, power: PowerKind, kind: &str, name: &str) {
        let namespace = self.object.id().namespace.as_deref();
        if !name.is_empty() && !self.shipped.contains(&ObjectId::new("", kind, namespace, name)) {
            self.add(power, namespace.map_or(name.into(), |namespace| format!("{namespace}/{name}")));
        }
    }

    fn run(&mut self) {
        let (body, id) = (&self.object.body, self.object.id());
        let (spec, labels) = (&body["spec"], &body["metadata"]["labels"]);
        match id.group_kind() {
            ("", "Secret") if body["type"] == "kubernetes.io/service-account-token" => {
                let account = body.annotation("kubernetes.io/service-account.name");
                self.add_unless_shipped(PowerKind::ForeignAccount, "ServiceAccount", account);
            }
            ("", "PersistentVolume") => {
                let paths = ["hostPath", "local"].into_iter().filter_map(|source| spec[source]["path"].as_str());
                paths.for_each(|path| self.add(PowerKind::HostPath, path));
            }
            ("", "Service") => {
                spec["externalIPs"].texts().for_each(|address| self.add(PowerKind::ExternalAddress, address))
            }
            ("", "Namespace") if labels["pod-security.kubernetes.io/enforce"] == "privileged" => {
                self.add(PowerKind::PodSecurity, &id.name)
            }
            (RBAC, "ClusterRole") => self.cluster_role(),
            (RBAC, _) => self.binding(),
            (ADMISSION, _) => self.admission(),
            ("apiregistration.k8s.io", _) => {
                self.add(PowerKind::ApiService, format!("{}/{}", spec["group"].text(), spec["version"].text()))
            }
            _ if id.phase() == Phase::Definitions => self.webhook_address(&spec["conversion"]["webhook"]),
            _ if matches!(id.phase(), Phase::Workloads | Phase::CustomResources) => self.pods_within(body),
            _ => {}
        }
    }

    fn cluster_role(&mut self) {
        let body = &self.object.body;
        for (key, _) in
            body["metadata"]["labels"].entries().filter(|(key, value)| key.contains("aggregate") && *value != "false")
        {
            self.add(
                PowerKind::AggregationLabel,
                key.strip_prefix("rbac.authorization.k8s.io/aggregate-to-").unwrap_or(key),
            );
        }
        if is_aggregated(self.object) {
            body["aggregationRule"]["clusterRoleSelectors"]
                .items()
                .iter()
                .for_each(|selector| self.add(PowerKind::AggregatedRole, selector.to_string()));
        }
    }

    fn binding(&mut self) {
        let Some(role) = bound_role(self.object) else { return };
        if !self.shipped.contains(&role) {
            self.add(PowerKind::ForeignRole, role.to_string());
        }
        for subject in self.object.body["subjects"].items() {
            let kind = subject["kind"].text();
            let namespace = subject["namespace"].as_str().or(self.object.id().namespace.as_deref());
            let subject =
                ObjectId::new("", kind, namespace.filter(|_| kind == "ServiceAccount"), subject["name"].text());
            if !self.shipped.contains(&subject) {
                self.add(PowerKind::GrantsToOthers, format!("{} to {subject}", role.name));
            }
        }
    }

    fn admission(&mut self) {
        let (body, kind) = (&self.object.body, &self.object.id().kind);
        let power = if kind.starts_with("Mutating") { PowerKind::ChangesRequests } else { PowerKind::ChecksRequests };
        let webhooks = body["webhooks"].items();
        webhooks.iter().for_each(|webhook| self.webhook_address(webhook));
        let of_webhooks = webhooks.iter().flat_map(|webhook| webhook["rules"].items());
        for rule in of_webhooks.chain(body["spec"]["matchConstraints"]["resourceRules"].items()) {
            for (group, resource) in
                rule["apiGroups"].texts().flat_map(|group| rule["resources"].texts().map(move |one| (group, one)))
            {
                let target = if group.is_empty() { resource.to_owned() } else { format!("{resource}.{group}") };
                rule["operations"]
                    .texts()
                    .for_each(|operation| self.add(power, format!("{} {target}", operation.to_lowercase())));
            }
        }
        if let Some(policy) = body["spec"]["policyName"].as_str()
            && !self.shipped.contains(&ObjectId::new(ADMISSION, kind.trim_end_matches("Binding"), None, policy))
        {
            self.add(power, format!("whatever the policy {policy} matches"));
        }
    }

    fn webhook_address(&mut self, webhook: &Value) {
        let (client, service) = (&webhook["clientConfig"], &webhook["clientConfig"]["service"]);
        let id = ObjectId::new("", "Service", service["namespace"].as_str(), service["name"].text());
        match client["url"].as_str() {
            Some(url) => self.add(PowerKind::OutsideWebhook, url),
            None if service.is_object() && !self.shipped.contains(&id) => {
                self.add(PowerKind::OutsideWebhook, id.to_string())
            }
            None => {}
        }
    }

    /// A pod's spec is known by its shape, so that those inside custom resources are found too.
    fn pods_within(&mut self, value: &Value) {
        if value["containers"].is_array() {
            return self.pod(value);
        }
        value.entries().map(|(_, inner)| inner).chain(value.items()).for_each(|inner| self.pods_within(inner));
    }

    fn pod(&mut self, pod: &Value) {
        for (field, power) in [
            ("hostNetwork", PowerKind::HostNetwork),
            ("hostPID", PowerKind::HostProcesses),
            ("hostIPC", PowerKind::HostProcesses),
        ] {
            if pod[field] == true {
                self.add(power, if power == PowerKind::HostProcesses { field } else { "" });
            }
        }
        let containers: Vec<_> = ["containers", "initContainers", "ephemeralContainers"]
            .iter()
            .flat_map(|field| pod[field].items())
            .collect();
        self.security_context(&pod["securityContext"]);
        containers.iter().for_each(|container| self.container(container));
        let mut has_token = pod["automountServiceAccountToken"] != false;
        for volume in pod["volumes"].items() {
            if let Some(path) = volume["hostPath"]["path"].as_str() {
                let mut mounts = containers.iter().flat_map(|container| container["volumeMounts"].items());
                let is_written = mounts.any(|mount| mount["name"] == volume["name"] && mount["readOnly"] != true);
                self.add(if is_written { PowerKind::HostPath } else { PowerKind::HostPathReadOnly }, path);
            }
            self.secret(&volume["secret"]["secretName"]);
            for source in volume["projected"]["sources"].items() {
                self.secret(&source["secret"]["name"]);
                has_token |= source["serviceAccountToken"].is_object();
            }
        }
        if has_token {
            let named = [&pod["serviceAccountName"], &pod["serviceAccount"]]
                .map(Value::text)
                .into_iter()
                .find(|name| !name.is_empty());
            self.add_unless_shipped(PowerKind::ForeignAccount, "ServiceAccount", named.unwrap_or("default"));
        }
    }

    fn container(&mut self, container: &Value) {
        self.security_context(&container["securityContext"]);
        for port in
            container["ports"].items().iter().filter_map(|port| port["hostPort"].as_i64()).filter(|port| *port != 0)
        {
            self.add(PowerKind::HostPort, port.to_string());
        }
        container["env"]
            .items()
            .iter()
            .for_each(|variable| self.secret(&variable["valueFrom"]["secretKeyRef"]["name"]));
        container["envFrom"].items().iter().for_each(|source| self.secret(&source["secretRef"]["name"]));
    }

    fn secret(&mut self, name: &Value) {
        self.add_unless_shipped(PowerKind::ForeignSecret, "Secret", name.text());
    }

    fn security_context(&mut self, context: &Value) {
        if context["privileged"] == true || context["windowsOptions"]["hostProcess"] == true {
            self.add(PowerKind::Privileged, "");
        }
        for capability in context["capabilities"]["add"].texts().map(str::to_uppercase) {
            let capability = capability.trim_start_matches("CAP_");
            if !HARMLESS_CAPABILITIES.split(' ').any(|harmless| harmless == capability) {
                self.add(PowerKind::Capability, capability);
            }
        }
        let label = context["seLinuxOptions"]["type"].text();
        for (is_off, protection) in [
            (context["seccompProfile"]["type"] == "Unconfined", "seccomp"),
            (context["appArmorProfile"]["type"] == "Unconfined", "AppArmor"),
            (!label.is_empty() && !label.starts_with("container_"), "SELinux"),
            (context["procMount"] == "Unmasked", "/proc masking"),
        ] {
            if is_off {
                self.add(PowerKind::Unconfined, protection);
            }
        }
    }
}
