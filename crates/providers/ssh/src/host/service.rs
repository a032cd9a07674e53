//! `careen-host.service`: the balancer that this host reaches the API through, and the pod network after a boot.

use std::convert::Infallible;
use std::time::Duration;

use careen_api::cluster::HOST_BALANCER;
use careen_core::{Context, Reporter, Result};
use careen_kubeadm::systemd;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::network;
use crate::balancer::{Balancer, Checker};
use crate::layout::{MEMBER, PATH, PROGRAM};
use crate::state::{Member, parse};

pub(super) const UNIT: &str = "careen-host.service";
/// A firewall's reload takes the pod network's rules with it.
const REPAIR_PERIOD: Duration = Duration::from_mins(1);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// One that runs reads its new settings by itself, and keeps its connections.
pub(super) async fn ensure() -> Result<()> {
    let unit = format!(
        "[Unit]\nDescription=careen's API balancer and pod network\nAfter=network.target\nBefore=kubelet.service\n\
         StartLimitIntervalSec=0\n\n[Service]\nEnvironment=PATH={PATH}\nExecStart={PROGRAM} internal ssh serve\n\
         Restart=always\nRestartSec=1\nLimitNOFILE=65536\n\n[Install]\nWantedBy=multi-user.target\n"
    );
    if !fs_err::read_to_string(systemd::path_of(UNIT)).is_ok_and(|old| old == unit) {
        systemd::install(UNIT, &unit).await?;
    }
    systemd::enable(UNIT).await?;
    systemd::ctl(&["start", UNIT]).await.map(drop)
}

fn member() -> Result<Member> {
    parse(&fs_err::read_to_string(MEMBER)?)
}

pub async fn serve(reporter: &Reporter) -> Result<()> {
    let never = tokio::select! {
        never = balance() => never?,
        never = keep_network(reporter) => never,
    };
    match never {}
}

async fn balance() -> Result<Infallible> {
    if member()?.api_servers.is_empty() {
        return std::future::pending().await;
    }
    let listener =
        TcpListener::bind(HOST_BALANCER).await.with_context(|| format!("could not listen on {HOST_BALANCER}"))?;
    let (balancer, mut checker) = (Balancer::default(), Checker::default());
    let check = async {
        loop {
            checker.round(&balancer, &member()?.api_servers, None).await;
        }
    };
    tokio::select! {
        never = balancer.accept(listener) => Ok(never),
        failure = check => failure,
    }
}

async fn keep_network(reporter: &Reporter) -> Infallible {
    loop {
        let repair = async {
            let Member { address, network: Some(wanted), .. } = member()? else { return Ok(()) };
            network::apply(address, &wanted).await
        };
        let outcome = repair.await.inspect_err(|failure| reporter.warn(failure.to_string()));
        sleep(if outcome.is_ok() { REPAIR_PERIOD } else { RETRY_PAUSE }).await;
    }
}
