//! A local cluster inside a privileged pod of a management cluster.
//!
//! The operator's side is [`HostedCluster`]. It makes a Secret, with the cluster's file and the keys of a private
//! channel, and a pod. The pod's side is [`serve`], which runs `careen up` and answers on that channel.

mod agent;
mod channel;
mod file;
mod health;
mod pod;
mod provider;

use std::time::Duration;

use careen_api::cluster::ClusterFile;
use careen_api::test_cluster::Hosted;
use careen_api::yaml;
use careen_cluster::dump::pack;
use careen_core::{Context, Failure, Result};
use careen_kube::{Reason, unless_status};
use derive_more::From;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, ListParams, LogParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

pub use self::agent::serve;
use self::channel::Question;
use self::file::check;
pub use self::health::Health;
use self::health::Stage;
use self::pod::LABEL;
pub use self::provider::{HostedProvider, admit};

/// What [`HostedCluster`] needs in its namespace.
pub fn rules() -> Vec<PolicyRule> {
    let rule = |resource: &str, verbs: &[&str]| PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec![resource.into()]),
        verbs: verbs.iter().map(ToString::to_string).collect(),
        ..PolicyRule::default()
    };
    vec![
        rule("pods", &["get", "create", "delete"]),
        rule("pods/log", &["get"]),
        rule("secrets", &["get", "create", "patch", "delete"]),
        rule("events", &["list"]),
    ]
}

/// On the Secret, once the pod exists. With it, a pod that disappears is never made again.
const POD_UID: &str = "careen.dev/pod-uid";
const HEALTH_LIMIT: Duration = Duration::from_secs(5);
const DUMP_LIMIT: Duration = Duration::from_secs(90);
/// A pod that outstays its grace period by this much is on a node that no longer answers.
const ABANDON_AFTER: SignedDuration = SignedDuration::from_mins(2);

/// One cluster's pod and Secret, both named `NAME-host`. The caller must be able to reach pods' addresses.
pub struct HostedCluster {
    pods: Api<Pod>,
    secrets: Api<Secret>,
    events: Api<Event>,
    name: String,
}

impl HostedCluster {
    pub fn new(client: Client, namespace: &str, name: &str) -> Self {
        Self {
            pods: Api::namespaced(client.clone(), namespace),
            secrets: Api::namespaced(client.clone(), namespace),
            events: Api::namespaced(client, namespace),
            name: format!("{name}-host"),
        }
    }

    /// Creates what has never existed, and tells how the cluster is now. The arguments count only at its creation,
    /// and the file's add-ons are left to the caller. An error says nothing about the cluster: try again.
    /// `timeout` is how long the pod may take to start, and then each of the waits of `up`.
    pub async fn ensure(
        &self,
        file: &ClusterFile,
        owner: &OwnerReference,
        settings: &Hosted,
        timeout: Duration,
    ) -> Result<Health> {
        match self.create(file, owner, settings, timeout).await {
            Ok((pod, secret)) => self.health(&pod, &secret, timeout).await,
            Err(Setback::Lasting(cause)) => Ok(Health::Broken(cause)),
            Err(Setback::Passing(failure)) => Err(self.not_set_up(failure)),
        }
    }

    fn not_set_up(&self, failure: Failure) -> Failure {
        failure.within(format!("could not set up the pod {}", self.name))
    }

    async fn create(
        &self,
        file: &ClusterFile,
        owner: &OwnerReference,
        settings: &Hosted,
        timeout: Duration,
    ) -> Result<(Pod, Secret), Setback> {
        let (name, post) = (&self.name, PostParams::default());
        let (pod, secret) = self.observe().await?;
        if !pod.iter().all(is_ours) || !secret.iter().all(is_ours) {
            return Err(Setback::Lasting(format!("a pod or Secret named {name} exists, and careen did not make it")));
        }
        let secret = match secret {
            Some(secret) => secret,
            None if pod.is_some() => return Err(Setback::Lasting(format!("the Secret {name} was deleted"))),
            None => {
                check(file).map_err(|failure| Setback::Lasting(failure.explained()))?;
                self.secrets.create(&post, &pod::secret(name, owner, file)?).await?
            }
        };
        match (pod, secret.annotations().get(POD_UID)) {
            (Some(pod), Some(uid)) if pod.metadata.uid.as_ref() == Some(uid) => Ok((pod, secret)),
            (_, Some(_)) => Err(Setback::Lasting(format!("the pod {name} was deleted or evicted"))),
            (pod, None) => {
                let pod = match pod {
                    Some(pod) => pod,
                    None => self.pods.create(&post, &pod::pod(name, owner, file, settings, timeout)?).await?,
                };
                let mark = Patch::Merge(json!({"metadata": {"annotations": {POD_UID: pod.uid()}}}));
                Ok((pod, self.secrets.patch(name, &PatchParams::default(), &mark).await?))
            }
        }
    }

    async fn health(&self, pod: &Pod, secret: &Secret, timeout: Duration) -> Result<Health> {
        let obstacle = match Stage::of(pod) {
            Stage::Over(cause) => return Ok(Health::Broken(cause)),
            Stage::Waiting(obstacle) => obstacle,
            Stage::Running { address, is_ready } => {
                match channel::ask(secret, address, Question::Health, HEALTH_LIMIT).await {
                    Ok(answer) => return Ok(serde_json::from_slice(&answer)?),
                    Err(failure) if is_ready => return Err(failure),
                    Err(failure) => failure.to_string(),
                }
            }
        };
        if !health::is_overdue(pod, timeout, Timestamp::now()) {
            return Ok(Health::Starting(obstacle));
        }
        Ok(health::overdue(obstacle, timeout, &self.events_of(pod).await?))
    }

    /// A `.tar.gz` of `careen dump`. If the pod cannot give one, it holds the pod's own object, events and log.
    pub async fn dump(&self) -> Result<Vec<u8>> {
        let (pod, secret) = self.observe().await?;
        let pod =
            pod.filter(is_ours).with_context(|| format!("the pod {} is gone, and its logs with it", self.name))?;
        let excuse = match (Stage::of(&pod), secret) {
            (Stage::Running { address, .. }, Some(secret)) => {
                match channel::ask(&secret, address, Question::Dump, DUMP_LIMIT).await {
                    Ok(archive) => return Ok(archive),
                    Err(failure) => failure.to_string(),
                }
            }
            (Stage::Running { .. }, None) => format!("the Secret {} was deleted", self.name),
            (Stage::Waiting(reason) | Stage::Over(reason), _) => reason,
        };
        let mut files = vec![
            ("incomplete.txt".into(), excuse + "\n"),
            ("pod.yaml".into(), yaml::to_string(&pod)?),
            ("events.yaml".into(), yaml::to_string(&self.events_of(&pod).await?)?),
        ];
        let recent = LogParams { tail_lines: Some(10_000), ..LogParams::default() };
        // There is none if the container never started, or its node is away.
        if let Ok(Ok(log)) = tokio::time::timeout(HEALTH_LIMIT, self.pods.logs(&self.name, &recent)).await {
            files.push(("pod.log".into(), log));
        }
        let folder = tempfile::tempdir()?;
        for (name, content) in careen_cluster::dump::without_credentials(files)? {
            fs_err::write(folder.path().join(name), content)?;
        }
        pack(folder.path())
    }

    /// Takes the next step of the removal, and tells whether all is gone.
    pub async fn delete(&self) -> Result<bool> {
        let (pod, secret) = self.observe().await?;
        if let Some(pod) = pod.filter(is_ours) {
            let how = match &pod.metadata.deletion_timestamp {
                None => DeleteParams::default(),
                Some(due) if Timestamp::now().duration_since(due.0) > ABANDON_AFTER => {
                    DeleteParams::default().grace_period(0)
                }
                Some(_) => return Ok(false),
            };
            unless_status(404, self.pods.delete(&self.name, &how).await)?;
            return Ok(false);
        }
        // Last, since it is what keeps the pod from being made again.
        if secret.as_ref().is_some_and(is_ours) {
            unless_status(404, self.secrets.delete(&self.name, &DeleteParams::default()).await)?;
        }
        Ok(true)
    }

    async fn observe(&self) -> kube::Result<(Option<Pod>, Option<Secret>)> {
        futures::try_join!(self.pods.get_opt(&self.name), self.secrets.get_opt(&self.name))
    }

    async fn events_of(&self, pod: &Pod) -> Result<Vec<Event>> {
        let about = ListParams::default().fields(&format!("involvedObject.uid={}", pod.uid().unwrap_or_default()));
        Ok(self.events.list(&about).await?.items)
    }
}

#[derive(From)]
enum Setback {
    Lasting(String),
    #[from]
    Passing(Failure),
}

impl From<kube::Error> for Setback {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if Reason::PodSecurity.is_in(&status) => Self::Lasting(format!(
                "the namespace needs the label pod-security.kubernetes.io/enforce=privileged: {}",
                status.message
            )),
            kube::Error::Api(status) if [400, 413, 422].contains(&status.code) => Self::Lasting(status.message),
            // Other refusals pass: a full quota, or a new namespace that has no service account yet.
            other => Self::Passing(other.into()),
        }
    }
}

fn is_ours(object: &impl ResourceExt) -> bool {
    object.labels().contains_key(LABEL)
}
