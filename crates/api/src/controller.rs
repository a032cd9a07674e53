//! The configuration file of careen's controllers. The comments on the fields are the descriptions in the JSON schema.

use std::net::SocketAddr;
use std::path::Path;

use schemars::{JsonSchema, schema_for};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use smart_default::SmartDefault;

use crate::check::{Findings, Kind, Report, Source, Strictness, names};
use crate::kubeadm::Duration;
use crate::test_cluster::TestClusters;
use crate::{Problems, input};

const KIND: Kind = Kind::ControllerConfiguration;

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ControllerConfiguration {
    pub leader_election: LeaderElection,
    /// Serves /healthz and /readyz. Default: 127.0.0.1:10290.
    #[default(Listener { address: "127.0.0.1:10290".into() })]
    pub health: Listener,
    /// Serves /metrics. Default: 127.0.0.1:10291.
    #[default(Listener { address: "127.0.0.1:10291".into() })]
    pub metrics: Listener,
    /// How many resources of one kind are worked on at once. One that takes long stops counting.
    #[schemars(range(min = 1, max = 256))]
    #[default(12)]
    pub concurrency: u16,
    pub addons: Addons,
    pub test_clusters: TestClusters,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LeaderElection {
    #[default(true)]
    pub enabled: bool,
    /// Of the Lease, which is named after the controller.
    #[default("careen-system")]
    pub namespace: String,
    /// How long the others wait for a silent leader.
    #[default(seconds(15))]
    pub lease_duration: Duration,
    /// A leader that cannot renew for this long exits.
    #[default(seconds(10))]
    pub renew_deadline: Duration,
    #[default(seconds(2))]
    pub retry_period: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    /// HOST:PORT, :PORT for every address, or 0 for no listener.
    pub address: String,
}

#[derive(Clone, Debug, SmartDefault, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Addons {
    /// How often each add-on's source is read again, and its objects are checked for drift.
    #[default(seconds(120))]
    pub resync_period: Duration,
    /// Let sources and target clusters be on the controller's own machine.
    pub allow_loopback: bool,
    /// Let them be at link-local addresses, such as a cloud's metadata service.
    pub allow_link_local: bool,
}

const fn seconds(count: u64) -> Duration {
    Duration(std::time::Duration::from_secs(count))
}

impl Listener {
    pub fn socket(&self) -> Result<Option<SocketAddr>, String> {
        let whole = match self.address.rsplit_once(':') {
            None if self.address == "0" => return Ok(None),
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            _ => self.address.clone(),
        };
        whole.parse().map(Some).map_err(|_| format!("{:?} is not IP:PORT, :PORT or 0", self.address))
    }
}

impl ControllerConfiguration {
    pub fn read(path: &Path) -> Result<Self, Problems> {
        let name = path.display().to_string();
        let (mut report, documents) = Report::open(&name, &input::read_file(path)?, Strictness::Refuse)?;
        let mut found = None;
        for document in documents {
            if document.text_of("kind") != Some(KIND.name()) || found.is_some() {
                report.error(document.at, format!("expected one document, of kind: {}", KIND.name()));
            } else if let Some((config, source)) = Source::read::<Self>(KIND, KIND.api_version(), document, &mut report)
            {
                report.place(config.findings(), &[source]);
                found = Some(config);
            }
        }
        report.finish(found.unwrap_or_default()).map(|(config, _)| config)
    }

    /// For a configuration that flags have changed.
    pub fn validate(&self) -> Result<(), Problems> {
        self.findings().finish().map(drop)
    }

    pub fn to_document(&self) -> Value {
        KIND.document(serde_json::json!(self))
    }

    pub fn json_schema() -> Value {
        KIND.published(schema_for!(Self).to_value(), &[])
    }

    fn findings(&self) -> Findings {
        let mut findings = Findings::default();
        findings.about(KIND);
        let election = &self.leader_election;
        findings.check("leaderElection.namespace", names::dns_label(&election.namespace, 63));
        let ladder = [seconds(0), election.retry_period, election.renew_deadline, election.lease_duration];
        if !ladder.is_sorted_by(|shorter, longer| shorter < longer) {
            findings.error("leaderElection", "needs 0s < retryPeriod < renewDeadline < leaseDuration");
        }
        findings.check("health.address", self.health.socket().map(drop));
        findings.check("metrics.address", self.metrics.socket().map(drop));
        if !(1..=256).contains(&self.concurrency) {
            findings.error("concurrency", "expected a whole number from 1 to 256");
        }
        if self.addons.resync_period < seconds(1) {
            findings.error("addons.resyncPeriod", "must be at least 1s");
        }
        self.test_clusters.check(&mut findings);
        findings
    }
}
