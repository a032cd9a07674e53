//! etcd's calls for membership and snapshots. Messages hold only the fields in use.

mod members;

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use careen_core::{Context, Failure, Result, Wait};
use tokio::time::timeout;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

pub(crate) use self::members::{LocalMember, describe, discard_member, likely_members, removal_command};
pub use self::members::{remove_dead_member, remove_member_at};
use crate::grpc::{self, Nothing};
use crate::plan::Disk;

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

    /// Takes its name, its ID or a peer URL.
    pub(crate) fn is(&self, key: &str) -> bool {
        key == self.label() || key == format!("{:x}", self.id) || self.peer_urls.iter().any(|url| url == key)
    }
}

pub(crate) struct Etcd {
    channels: Vec<(String, Channel)>,
    tls: ClientTlsConfig,
}

impl Etcd {
    /// `certificates` is etcd's own folder among the cluster's.
    pub(crate) fn at(client_urls: &[String], certificates: &Path, disk: &Disk) -> Result<Self> {
        let read = |file| disk.require(&certificates.join(file));
        let identity = Identity::from_pem(read("healthcheck-client.crt")?, read("healthcheck-client.key")?);
        let authority = Certificate::from_pem(read("ca.crt")?);
        Self::with(client_urls, ClientTlsConfig::new().ca_certificate(authority).identity(identity))
    }

    fn with(client_urls: &[String], tls: ClientTlsConfig) -> Result<Self> {
        let connect = |url: &String| {
            let endpoint = Endpoint::from_shared(url.clone()).with_context(|| format!("{url:?} is not a URL"))?;
            let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
            let endpoint = endpoint.connect_timeout(CONNECT_LIMIT).timeout(CALL_LIMIT);
            Ok((url.clone(), endpoint.tls_config(tls.clone().domain_name(host))?.connect_lazy()))
        };
        Ok(Self { channels: client_urls.iter().map(connect).collect::<Result<_>>()?, tls })
    }

    /// The list goes through a quorum, so an answer also shows that the cluster works.
    pub(crate) async fn members(&self) -> Result<Vec<Member>> {
        let answer: ListResponse = self.call("/etcdserverpb.Cluster/MemberList", ListRequest { quorum: true }).await?;
        Ok(answer.members)
    }

    pub(crate) async fn wait_for_members(&self, limit: Duration) -> Result<Vec<Member>> {
        Wait::new("etcd to answer", limit).retry(|| self.members()).await
    }

    pub(crate) async fn add_learner(&self, peer_url: &str) -> Result<()> {
        let request = AddRequest { peer_urls: vec![peer_url.to_owned()], is_learner: true };
        self.call::<_, Nothing>("/etcdserverpb.Cluster/MemberAdd", request).await.map(drop)
    }

    pub(crate) async fn promote(&self, member: &Member) -> Result<()> {
        self.call::<_, Nothing>("/etcdserverpb.Cluster/MemberPromote", MemberId { id: member.id }).await.map(drop)
    }

    /// An error may hide a success, so each try starts from the list of members. `key` is as for [`Member::is`].
    pub(crate) async fn remove(&self, key: &str, limit: Duration) -> Result<()> {
        let attempt = async || {
            let Some(member) = self.members().await?.into_iter().find(|member| member.is(key)) else { return Ok(()) };
            self.call::<_, Nothing>("/etcdserverpb.Cluster/MemberRemove", MemberId { id: member.id }).await.map(drop)
        };
        Wait::new("etcd to remove the member", limit).retry(attempt).await
    }

    /// Asks that member itself, with the one call that a learner answers too.
    pub(crate) async fn version_of(&self, member: &Member) -> Result<String> {
        if member.client_urls.is_empty() {
            return Err(Failure::new("it has never started"));
        }
        Self::with(&member.client_urls, self.tls.clone())?.version().await
    }

    /// It needs no quorum.
    pub(crate) async fn version(&self) -> Result<String> {
        Ok(self.call::<_, StatusResponse>("/etcdserverpb.Maintenance/Status", Nothing {}).await?.version)
    }

    /// Of the first member.
    pub(crate) async fn snapshot(&self, output: &mut impl Write) -> Result<()> {
        let (_, channel) = self.channels.first().context("there is no member to ask")?;
        let mut parts = grpc::stream(channel, "/etcdserverpb.Maintenance/Snapshot").await.map_err(grpc::explain)?;
        while let Some(SnapshotPart { bytes }) = timeout(CALL_LIMIT, parts.message()).await?.map_err(grpc::explain)? {
            output.write_all(&bytes)?;
        }
        Ok(())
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

#[derive(prost::Message)]
struct StatusResponse {
    #[prost(string, tag = "2")]
    version: String,
}

#[derive(prost::Message)]
struct SnapshotPart {
    #[prost(bytes, tag = "3")]
    bytes: Vec<u8>,
}
