//! `careen verifier`, which runs on each control plane. All its state is in the cluster, so replicas need no leader.

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use careen_api::agent::Attestation;
use careen_api::controller::{ControllerConfiguration, Listener};
use careen_api::kubeadm::ClusterConfiguration;
use careen_api::yaml;
use careen_components::sha256;
use careen_core::{Context, Failure, Reporter, Result};
use careen_kube::controller::server::Server;
use careen_kube::controller::{Controller, touched};
use careen_kube::{RetryingClient, config_from_file, unless_status};
use careen_kubeadm::node::{AUTOMATIC_APPROVALS, cluster_signer, kubelet_profile, read_shared_files, stored_cluster};
use careen_pki::{Authority, Certificate, PublicKey, Validity};
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use super::protocol::{SERVER_NAME, SharedFile};
use super::{
    Claim, Grant, Machine, Reason, Records, Refusal, Rejection, Request, admission, approval, enrolment, server,
};

const API_LIMIT: Duration = Duration::from_secs(20);
const RESYNC_PERIOD: Duration = Duration::from_mins(10);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// Far longer than any provider's records lag.
const SHORTEST_ENROLMENT: SignedDuration = SignedDuration::from_hours(1);

type Counters = Family<[(&'static str, String); 1], Counter>;

pub(super) struct Verifier<R> {
    records: R,
    kubeconfig: PathBuf,
    /// PEM.
    pub(super) authority: String,
    pins: Vec<String>,
    refusals: Counters,
    grants: Counters,
    reporter: Reporter,
}

/// Runs until a signal comes. It listens only once a token can no longer get a certificate.
pub async fn run_verifier(
    settings: &Attestation,
    records: impl Records,
    kubeconfig: &Path,
    reporter: &Reporter,
) -> Result<()> {
    let client = connect(kubeconfig).await?;
    let cluster = stored_cluster(&client).await?;
    let authority = fs_err::read_to_string(cluster.certificates_dir.join("ca.crt"))?;
    let pins = Certificate::bundle_from_pem(&authority)?.iter().map(Certificate::pin).collect();
    let signer = signer(&cluster)?;
    require_attestation(&client).await?;
    let address = settings.verifier.socket().map_err(Failure::bad_input)?.context("the verifier has no address")?;
    let listener = TcpListener::bind(address).await.with_context(|| format!("could not listen on {address}"))?;
    let port = Server::new(listener, server::CONNECTION_LIMIT, server::LARGEST_REQUEST)
        .with_tls_from(&signer, SERVER_NAME.into())?;

    let health = Listener { address: "0".into() };
    let mut config = ControllerConfiguration { health, metrics: settings.metrics.clone(), ..Default::default() };
    config.leader_election.enabled = false;
    let mut controller = Controller::new(config, client.kube(), reporter.clone());
    let (refusals, grants) = (Counters::default(), Counters::default());
    controller.add_metrics(|registry| {
        registry.register("attestation_refusals", "Refused enrolments and certificates, by reason", refusals.clone());
        registry.register("attestation_grants", "Enrolments and approved certificates", grants.clone());
    });
    let (kubeconfig, reporter) = (kubeconfig.to_owned(), reporter.clone());
    let verifier = Verifier { records, kubeconfig, authority, pins, refusals, grants, reporter };
    let work = async {
        let never = tokio::select! {
            never = port.serve(|request| server::answer(request, &verifier)) => never,
            never = verifier.keep_approving() => never,
            never = verifier.keep_reconciling() => never,
        };
        Ok(never)
    };
    controller.run("careen-verifier", Box::pin(work)).await
}

/// Anew for each use, so that a renewed kubeconfig takes effect.
async fn connect(kubeconfig: &Path) -> Result<RetryingClient> {
    RetryingClient::from_file(kubeconfig, API_LIMIT).await
}

fn signer(cluster: &ClusterConfiguration) -> Result<Authority> {
    cluster_signer(cluster).context("attestation needs the cluster CA's key on each control plane")
}

/// The policy holds even after `kubeadm upgrade` has made the bindings again.
async fn require_attestation(client: &RetryingClient) -> Result<()> {
    client.apply_all(&yaml::documents(include_str!("policy.yaml"))?).await?;
    for (binding, ..) in AUTOMATIC_APPROVALS {
        client.delete(&format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{binding}")).await?;
    }
    Ok(())
}

impl<R: Records> Verifier<R> {
    pub(super) async fn enrol(&self, body: &[u8], caller: IpAddr) -> Result<Grant, Rejection> {
        let outcome = self.admit(body).await;
        let subject = format!("an enrolment from {caller}");
        match &outcome {
            Ok(grant) => self.granted("enrolment", &format!("Enrolled {} from {caller}", grant.node_name)),
            Err(Rejection::Refused(refusal)) => self.refused(&subject, refusal),
            Err(Rejection::Failed(failure)) => self.reporter.warn(format!("could not decide on {subject}: {failure}")),
        }
        outcome
    }

    async fn admit(&self, body: &[u8]) -> Result<Grant, Rejection> {
        let request: Request = serde_json::from_slice(body).map_err(|error| Reason::Malformed.because(error))?;
        let (claim, key) = admission::open(&request, &self.pins, Timestamp::now())?;
        let machine = self.records.identify(&request.proof, &sha256(request.claim.as_bytes())).await?;

        let (client, name) = (connect(&self.kubeconfig).await?, &machine.node_name);
        // The Node first: one that another verifier makes meanwhile then has its enrolment already.
        let has_node = client.find(&format!("/api/v1/nodes/{name}")).await?.is_some();
        let earlier = enrolment::find(&client.kube(), name).await?;
        let new = admission::admit((&claim, &key), &machine, earlier.as_ref().map(|it| &it.enrolment), has_node)?;
        enrolment::store(&client.kube(), name, &new, earlier).await?;
        Ok(self.grant(&client, &machine, &claim, &key).await?)
    }

    async fn grant(&self, client: &RetryingClient, machine: &Machine, claim: &Claim, key: &PublicKey) -> Result<Grant> {
        let node = admission::node_object(machine, claim)?;
        let created = Api::all(client.kube()).create(&PostParams::default(), &node).await;
        unless_status(409, created).context("could not create the Node")?;

        let cluster = stored_cluster(client).await?;
        let profile = kubelet_profile(&machine.node_name);
        let validity = Validity::starting(Timestamp::now(), cluster.certificate_validity_period.0)?;
        let files = if claim.control_plane { read_shared_files(&cluster)? } else { Vec::new() };
        let shared_files = files.into_iter().map(|(name, path, content)| SharedFile { name, path, content }).collect();
        let server = config_from_file(&self.kubeconfig).await?.cluster_url.to_string();
        Ok(Grant {
            node_name: machine.node_name.clone(),
            certificate: signer(&cluster)?.certify(&profile, key, validity)?.pem(),
            server: server.trim_end_matches('/').to_owned(),
            shared_files,
        })
    }

    /// Each new watch lists all requests, which retries those that are undecided.
    async fn keep_approving(&self) -> Infallible {
        let watch = async || -> Result<()> {
            let requests = Api::<CertificateSigningRequest>::all(connect(&self.kubeconfig).await?.kube());
            let mut all = pin!(touched(requests.clone(), watcher::Config::default(), self.reporter.clone()));
            while let Some(request) = all.next().await {
                self.decide(&requests, &request).await?;
            }
            Ok(())
        };
        loop {
            if let Ok(Err(failure)) = timeout(RESYNC_PERIOD, watch()).await {
                self.reporter.warn(format!("could not decide on a certificate: {failure}"));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn decide(
        &self,
        requests: &Api<CertificateSigningRequest>,
        request: &CertificateSigningRequest,
    ) -> Result<()> {
        let Some(node) = approval::requester(request) else { return Ok(()) };
        let verdict = approval::judge(&request.spec.request.0, node, self.records.find(node).await?.as_ref());
        let condition = match &verdict {
            Ok(()) => json!({"type": "Approved", "status": "True", "reason": "Attested"}),
            Err(Refusal { reason, message }) => {
                json!({"type": "Denied", "status": "True", "reason": reason, "message": message})
            }
        };
        let version = json!({"resourceVersion": request.resource_version()});
        let (name, patch) = (request.name_any(), json!({"metadata": version, "status": {"conditions": [condition]}}));
        match (requests.patch_approval(&name, &PatchParams::default(), &Patch::Merge(patch)).await, verdict) {
            // Another verifier was first.
            (Err(kube::Error::Api(status)), _) if [404, 409].contains(&status.code) => {}
            (Err(error), _) => return Err(error.into()),
            (Ok(_), Ok(())) => self.granted("certificate", &format!("Approved {name} of {node}")),
            (Ok(_), Err(refusal)) => self.refused(&format!("the certificate {name}"), &refusal),
        }
        Ok(())
    }

    async fn keep_reconciling(&self) -> Infallible {
        loop {
            sleep(RESYNC_PERIOD).await;
            let round = async {
                let client = connect(&self.kubeconfig).await?;
                require_attestation(&client).await?;
                self.prune_enrolments(&client).await
            };
            if let Err(failure) = round.await {
                self.reporter.warn(format!("could not tidy up: {failure}"));
            }
        }
    }

    async fn prune_enrolments(&self, client: &RetryingClient) -> Result<()> {
        let nodes = Api::<Node>::all(client.kube()).list_metadata(&Default::default()).await?;
        let names: std::collections::HashSet<_> = nodes.iter().map(ResourceExt::name_any).collect();
        for stored in enrolment::list(&client.kube()).await? {
            let is_old = stored.enrolment.last_claim.duration_until(Timestamp::now()) > SHORTEST_ENROLMENT;
            if is_old && !names.contains(&stored.node_name) && self.records.find(&stored.node_name).await?.is_none() {
                enrolment::forget(&client.kube(), &stored.node_name).await?;
                self.reporter.note(format!("Forgot {}, which is gone", stored.node_name));
            }
        }
        Ok(())
    }

    fn granted(&self, kind: &str, line: &str) {
        self.grants.get_or_create(&[("kind", kind.into())]).inc();
        self.reporter.note(line);
    }

    fn refused(&self, subject: &str, refusal: &Refusal) {
        self.refusals.get_or_create(&[("reason", format!("{:?}", refusal.reason))]).inc();
        // Parts of the message are a stranger's.
        let why: String = refusal.to_string().replace(char::is_control, " ").chars().take(500).collect();
        self.reporter.warn(format!("refused {subject}: {why}"));
    }
}
