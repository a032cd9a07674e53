//! etcd's membership calls. Messages hold only the fields in use.

use std::time::Duration;

use careen_runtime::{Context, Failure, Result};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::grpc::{self, Nothing};
use crate::plan::Disk;
use crate::settings::ControlPlane;

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
const CALL_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub(crate) struct Member {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// Empty until the member has started.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    pub client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    pub is_learner: bool,
}

impl Member {
    /// Its name, or its ID as `etcdctl` prints it.
    pub(crate) fn label(&self) -> String {
        if self.name.is_empty() { format!("{:x}", self.id) } else { self.name.clone() }
    }
}

pub(crate) struct Etcd {
    channels: Vec<(String, Channel)>,
}

impl Etcd {
    pub(crate) fn at(client_urls: &[String], plane: ControlPlane<'_>, disk: &Disk) -> Result<Self> {
        let read = |file| disk.require(&plane.pki(file));
        let identity = Identity::from_pem(read("etcd/healthcheck-client.crt")?, read("etcd/healthcheck-client.key")?);
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read("etcd/ca.crt")?)).identity(identity);
        let connect = |url: &String| {
            let endpoint = Endpoint::from_shared(url.clone()).with_context(|| format!("{url:?} is not a URL"))?;
            let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            let endpoint = endpoint.connect_timeout(CONNECT_LIMIT).timeout(CALL_LIMIT);
            Ok((url.clone(), endpoint.tls_config(tls.clone().domain_name(host))?.connect_lazy()))
        };
        Ok(Self { channels: client_urls.iter().map(connect).collect::<Result<_>>()? })
    }

    /// The list goes through a quorum, so an answer also shows that the cluster works.
    pub(crate) async fn members(&self) -> Result<Vec<Member>> {
        let answer: ListResponse = self.call("/etcdserverpb.Cluster/MemberList", ListRequest { quorum: true }).await?;
        Ok(answer.members)
    }

    pub(crate) async fn add_learner(&self, peer_url: &str) -> Result<()> {
        let request = AddRequest { peer_urls: vec![peer_url.to_owned()], is_learner: true };
        self.call::<_, Nothing>("/etcdserverpb.Cluster/MemberAdd", request).await.map(drop)
    }

    pub(crate) async fn promote(&self, member: &Member) -> Result<()> {
        self.call::<_, Nothing>("/etcdserverpb.Cluster/MemberPromote", MemberId { id: member.id }).await.map(drop)
    }

    pub(crate) async fn remove(&self, member: &Member) -> Result<()> {
        self.call::<_, Nothing>("/etcdserverpb.Cluster/MemberRemove", MemberId { id: member.id }).await.map(drop)
    }

    /// Asks each member in turn, because one may be down, or a learner, which answers none of these calls.
    async fn call<Q, A>(&self, method: &'static str, request: Q) -> Result<A>
    where
        Q: prost::Message + Clone + 'static,
        A: prost::Message + Default + 'static,
    {
        let mut answers = Vec::new();
        for (url, channel) in &self.channels {
            match grpc::call(channel, method, request.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(status) => answers.push(format!("{url}: {}", grpc::explain(status))),
            }
        }
        Err(Failure::new(answers.join("; ")))
    }
}

#[derive(Clone, prost::Message)]
struct ListRequest {
    #[prost(bool, tag = "1")]
    quorum: bool,
}

#[derive(prost::Message)]
struct ListResponse {
    #[prost(message, repeated, tag = "2")]
    members: Vec<Member>,
}

#[derive(Clone, prost::Message)]
struct AddRequest {
    #[prost(string, repeated, tag = "1")]
    peer_urls: Vec<String>,
    #[prost(bool, tag = "2")]
    is_learner: bool,
}

#[derive(Clone, prost::Message)]
struct MemberId {
    #[prost(uint64, tag = "1")]
    id: u64,
}
