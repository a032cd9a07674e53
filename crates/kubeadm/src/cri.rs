//! The few calls of the Container Runtime Interface that the phases make. Messages hold only the fields in use.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use careen_core::{Context, Failure, Result, Wait};
use tonic::transport::{Channel, Endpoint};

use crate::grpc::{self, Nothing};
use crate::layout::Component;

pub(crate) struct Runtime {
    endpoint: String,
    channel: Channel,
}

impl Runtime {
    /// Connects at the first call, and again after the runtime restarts.
    pub(crate) fn at(endpoint: &str) -> Result<Self> {
        let target = Endpoint::from_shared(endpoint.to_owned());
        let channel = target.with_context(|| format!("{endpoint:?} is not a CRI endpoint"))?.connect_lazy();
        Ok(Self { endpoint: endpoint.to_owned(), channel })
    }

    pub(crate) async fn wait_until_ready(&self, limit: Duration) -> Result<()> {
        Wait::new(format!("the container runtime at {}", self.endpoint), limit).retry(|| self.require_ready()).await
    }

    async fn require_ready(&self) -> Result<()> {
        let answer: StatusResponse = self.call("/runtime.v1.RuntimeService/Status", Nothing {}).await?;
        let mut conditions = answer.status.unwrap_or_default().conditions.into_iter();
        match conditions.find(|condition| condition.kind == "RuntimeReady" && !condition.holds) {
            Some(condition) => Err(Failure::new(condition.message)),
            None => Ok(()),
        }
    }

    /// Whether it says that it lacks the call by which the kubelet learns its cgroup driver.
    pub(crate) async fn lacks_runtime_config(&self) -> bool {
        let answer =
            grpc::call::<_, Nothing>(&self.channel, "/runtime.v1.RuntimeService/RuntimeConfig", Nothing {}).await;
        answer.is_err_and(|status| status.code() == tonic::Code::Unimplemented)
    }

    /// The containers in `kube-system`, dead ones included.
    pub(crate) async fn system_containers(&self) -> Result<Vec<Container>> {
        let labels = HashMap::from([("io.kubernetes.pod.namespace".into(), "kube-system".into())]);
        let request = ListContainersRequest { filter: Some(ContainerFilter { labels }) };
        let answer: ListContainersResponse = self.call("/runtime.v1.RuntimeService/ListContainers", request).await?;
        Ok(answer.containers)
    }

    pub(crate) async fn status_of(&self, container: &Container) -> Result<ContainerStatus> {
        let request = IdRequest { id: container.id.clone() };
        let answer: ContainerStatusResponse = self.call("/runtime.v1.RuntimeService/ContainerStatus", request).await?;
        answer.status.context("the runtime gave no status")
    }

    /// The pods that a kubelet made, stopped ones included.
    pub(crate) async fn kubelet_pods(&self) -> Result<Vec<Sandbox>> {
        let answer: ListSandboxesResponse = self.call("/runtime.v1.RuntimeService/ListPodSandbox", Nothing {}).await?;
        Ok(answer.sandboxes.into_iter().filter(|pod| pod.labels.contains_key("io.kubernetes.pod.uid")).collect())
    }

    pub(crate) async fn address_of(&self, pod: &str) -> Result<IpAddr> {
        let found = self.kubelet_pods().await?.into_iter().find(|sandbox| sandbox.name() == pod);
        let request = IdRequest { id: found.context("it has not started")?.id };
        let answer: SandboxStatusResponse = self.call("/runtime.v1.RuntimeService/PodSandboxStatus", request).await?;
        Ok(answer.status.and_then(|status| status.network).context("it has no address")?.ip.parse()?)
    }

    /// Kills its containers, releases its network, and removes it.
    pub(crate) async fn remove_pod(&self, pod: &Sandbox) -> Result<()> {
        for method in ["/runtime.v1.RuntimeService/StopPodSandbox", "/runtime.v1.RuntimeService/RemovePodSandbox"] {
            self.call::<_, Nothing>(method, IdRequest { id: pod.id.clone() }).await?;
        }
        Ok(())
    }

    /// Kills it once `grace` is over.
    pub(crate) async fn stop(&self, container: &Container, grace: Duration) -> Result<()> {
        let request = StopRequest { id: container.id.clone(), seconds: grace.as_secs() };
        self.call::<_, Nothing>("/runtime.v1.RuntimeService/StopContainer", request).await.map(drop)
    }

    pub(crate) async fn has_image(&self, image: &str) -> Result<bool> {
        let answer: ImageStatusResponse = self.call("/runtime.v1.ImageService/ImageStatus", naming(image)).await?;
        Ok(answer.image.is_some())
    }

    pub(crate) async fn pull(&self, image: &str) -> Result<()> {
        self.call::<_, Nothing>("/runtime.v1.ImageService/PullImage", naming(image)).await.map(drop)
    }

    async fn call<Q, A>(&self, method: &'static str, request: Q) -> Result<A>
    where
        Q: prost::Message + 'static,
        A: prost::Message + Default + 'static,
    {
        grpc::call(&self.channel, method, request).await.map_err(grpc::explain)
    }
}

#[derive(prost::Message)]
pub(crate) struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "6")]
    state: i32,
    /// Nanoseconds since 1970, as are the other times.
    #[prost(int64, tag = "7")]
    pub created_at: i64,
    #[prost(map = "string, string", tag = "8")]
    labels: HashMap<String, String>,
}

impl Container {
    pub(crate) fn is_running(&self) -> bool {
        self.state == 1
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.state == 2
    }

    pub(crate) fn runs(&self, component: Component) -> bool {
        self.is_running() && self.is_static(component.name())
    }

    /// A static pod's is a hash of its manifest.
    pub(crate) fn pod_uid(&self) -> &str {
        self.labels.get("io.kubernetes.pod.uid").map_or("", String::as_str)
    }

    /// The kubelet names a static pod after its manifest and the node.
    pub(crate) fn is_static(&self, name: &str) -> bool {
        let label = |key| self.labels.get(key).map_or("", String::as_str);
        label("io.kubernetes.container.name") == name && label("io.kubernetes.pod.name").starts_with(name)
    }
}

/// The UID of the pod of `component` that last made a container.
pub(crate) fn newest_pod(component: Component, containers: &[Container]) -> Option<&str> {
    containers.iter().filter(|it| it.is_static(component.name())).max_by_key(|it| it.created_at).map(Container::pod_uid)
}

#[derive(Clone, prost::Message)]
pub(crate) struct ContainerStatus {
    /// Zero if it could not be started.
    #[prost(int64, tag = "5")]
    pub started_at: i64,
    #[prost(int64, tag = "6")]
    pub finished_at: i64,
    #[prost(int32, tag = "7")]
    pub exit_code: i32,
    #[prost(string, tag = "11")]
    pub message: String,
    #[prost(string, tag = "15")]
    pub log_path: String,
}

#[derive(prost::Message)]
pub(crate) struct Sandbox {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int32, tag = "3")]
    state: i32,
    #[prost(map = "string, string", tag = "5")]
    labels: HashMap<String, String>,
    #[prost(map = "string, string", tag = "6")]
    annotations: HashMap<String, String>,
}

impl Sandbox {
    pub(crate) fn name(&self) -> &str {
        self.labels.get("io.kubernetes.pod.name").unwrap_or(&self.id)
    }

    pub(crate) fn uid(&self) -> &str {
        self.labels.get("io.kubernetes.pod.uid").map_or("", String::as_str)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.state == 0
    }

    pub(crate) fn is_static(&self) -> bool {
        self.annotations.get("kubernetes.io/config.source").is_some_and(|source| source == "file")
    }
}

#[derive(prost::Message)]
struct ListSandboxesResponse {
    #[prost(message, repeated, tag = "1")]
    sandboxes: Vec<Sandbox>,
}

#[derive(prost::Message)]
struct SandboxStatusResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<SandboxStatus>,
}

#[derive(prost::Message)]
struct SandboxStatus {
    #[prost(message, optional, tag = "5")]
    network: Option<SandboxNetwork>,
}

#[derive(prost::Message)]
struct SandboxNetwork {
    #[prost(string, tag = "1")]
    ip: String,
}

fn naming(image: &str) -> ImageRequest {
    ImageRequest { image: Some(ImageSpec { image: image.to_owned() }) }
}

#[derive(prost::Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<RuntimeStatus>,
}

#[derive(prost::Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<RuntimeCondition>,
}

#[derive(prost::Message)]
struct RuntimeCondition {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(bool, tag = "2")]
    holds: bool,
    #[prost(string, tag = "4")]
    message: String,
}

#[derive(prost::Message)]
struct ListContainersRequest {
    #[prost(message, optional, tag = "1")]
    filter: Option<ContainerFilter>,
}

#[derive(prost::Message)]
struct ContainerFilter {
    #[prost(map = "string, string", tag = "4")]
    labels: HashMap<String, String>,
}

#[derive(prost::Message)]
struct ListContainersResponse {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<Container>,
}

#[derive(prost::Message)]
struct StopRequest {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(uint64, tag = "2")]
    seconds: u64,
}

#[derive(prost::Message)]
struct IdRequest {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(prost::Message)]
struct ContainerStatusResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<ContainerStatus>,
}

#[derive(prost::Message)]
struct ImageRequest {
    #[prost(message, optional, tag = "1")]
    image: Option<ImageSpec>,
}

#[derive(prost::Message)]
struct ImageSpec {
    #[prost(string, tag = "1")]
    image: String,
}

#[derive(prost::Message)]
struct ImageStatusResponse {
    #[prost(message, optional, tag = "1")]
    image: Option<Nothing>,
}
