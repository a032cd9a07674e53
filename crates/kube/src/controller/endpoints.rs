//! `/healthz`, `/readyz` and `/metrics`, one request to a connection.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use careen_api::controller::ControllerConfiguration;
use futures::StreamExt;
use futures::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::Metrics;
use careen_core::{Context, Failure, Result};

const LONGEST_REQUEST: u64 = 16 << 10;
const REQUEST_LIMIT: Duration = Duration::from_secs(5);
const CONNECTIONS: usize = 64;
const PLAIN: &str = "text/plain";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Opens the ports, and gives the future that serves them. Health and metrics may share one.
pub(super) async fn listen(
    config: &ControllerConfiguration,
    metrics: Arc<Metrics>,
) -> Result<impl Future<Output = Infallible>> {
    let [health, numbers] = [&config.health, &config.metrics].map(|it| it.socket().map_err(Failure::bad_input));
    let (health, numbers, mut servers) = (health?, numbers?, Vec::new());
    for address in health.into_iter().chain(numbers.filter(|_| numbers != health)) {
        let listener = TcpListener::bind(address).await.with_context(|| format!("could not listen on {address}"))?;
        servers.push(serve(listener, metrics.clone(), numbers == Some(address)));
    }
    Ok(async {
        join_all(servers).await;
        std::future::pending().await
    })
}

async fn serve(listener: TcpListener, metrics: Arc<Metrics>, with_metrics: bool) {
    let connections = futures::stream::repeat(()).then(|()| listener.accept());
    let handle = async |accepted: std::io::Result<(TcpStream, _)>| match accepted {
        Ok((stream, _)) => drop(tokio::time::timeout(REQUEST_LIMIT, answer(stream, &metrics, with_metrics)).await),
        // Most likely out of descriptors, for now.
        Err(_) => tokio::time::sleep(REQUEST_LIMIT).await,
    };
    connections.for_each_concurrent(CONNECTIONS, handle).await;
}

async fn answer(mut stream: TcpStream, metrics: &Metrics, with_metrics: bool) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(LONGEST_REQUEST)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, kind, body) = match request.split([' ', '?']).nth(1) {
        Some("/healthz" | "/readyz") => ("200 OK", PLAIN, "ok\n".into()),
        Some("/metrics") if with_metrics => ("200 OK", OPEN_METRICS, metrics.text()),
        _ => ("404 Not Found", PLAIN, "not found\n".into()),
    };
    let head = format!("HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n", body.len());
    let body = if request.starts_with("HEAD ") { "" } else { &body };
    stream.write_all(format!("{head}Connection: close\r\n\r\n{body}").as_bytes()).await
}
