//! The part of the usable check that runs on a node: the kubelet answers, cluster DNS resolves the
//! API's Service, and that Service accepts a connection.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use careen_core::{Check, Context, Failure, Result, Wait};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

/// Doubles with each silence, for the sake of machines that are slow rather than not ready.
const FIRST_PATIENCE: Duration = Duration::from_millis(100);
const MOST_PATIENCE: Duration = Duration::from_secs(1);

pub struct DnsCheck {
    pub server: IpAddr,
    pub domain: String,
}

pub async fn probe_this_node(dns: Option<DnsCheck>, limit: Duration) -> Result<()> {
    let Some(DnsCheck { server, domain }) = dns else { return wait_for_kubelet(limit).await };
    let name = format!("kubernetes.default.svc.{domain}");
    let patience = std::cell::Cell::new(FIRST_PATIENCE);
    let attempt = async || {
        let outcome = timeout(patience.get(), async {
            let address = resolve(server, &name).await.with_context(|| format!("could not ask {server} for {name}"))?;
            TcpStream::connect((address, 443)).await.with_context(|| format!("could not connect to {address}:443"))
        });
        Ok(Check::retrying(outcome.await.unwrap_or_else(|_| {
            patience.set((patience.get() * 2).min(MOST_PATIENCE));
            Err(Failure::new(format!("no answer from {server} or {name}")))
        })))
    };
    Wait::new("cluster DNS and Services", limit).poll(attempt).await.map(drop)
}

/// Asks the supervisor, because the kubelet's ports can be moved or closed by its configuration.
async fn wait_for_kubelet(limit: Duration) -> Result<()> {
    let Some(supervisor) = careen_supervisor::Client::find() else { return Ok(()) };
    let running = async || {
        let status = supervisor.status("kubelet").await?;
        Ok(Check::when(status.ready, status.last_exit.unwrap_or("it has not started".into())))
    };
    Wait::new("the kubelet", limit).poll(running).await
}

pub(crate) async fn resolve(server: IpAddr, name: &str) -> Result<IpAddr> {
    let (kind, any): (_, IpAddr) = if server.is_ipv4() {
        (TYPE::A, Ipv4Addr::UNSPECIFIED.into())
    } else {
        (TYPE::AAAA, Ipv6Addr::UNSPECIFIED.into())
    };
    let mut query = Packet::new_query(1);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new(name)?, kind.into(), CLASS::IN.into(), false));
    // A new socket each time: connection tracking would keep an old one on the path of before kube-proxy.
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect((server, 53)).await?;
    socket.send(&query.build_bytes_vec()?).await?;
    let mut buffer = [0; 1500];
    let length = socket.recv(&mut buffer).await?;
    let reply = Packet::parse(&buffer[..length])?;
    let address = reply.answers.iter().find_map(|answer| match &answer.rdata {
        RData::A(record) => Some(Ipv4Addr::from(record.address).into()),
        RData::AAAA(record) => Some(Ipv6Addr::from(record.address).into()),
        _ => None,
    });
    address.with_context(|| format!("the answer was {:?}", reply.rcode()))
}
