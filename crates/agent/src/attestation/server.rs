//! The verifier's HTTPS port. Anyone may call it, so each connection gets one small request and little time.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use careen_core::Result;
use careen_pki::{Authority, KeyAlgorithm, PrivateKey, Profile, Usage, Validity};
use futures::StreamExt;
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::protocol::{AUTHORITY_PATH, ENROL_PATH, SERVER_NAME};
use super::verifier::Verifier;
use super::{Records, Rejection};

const CONNECTIONS: usize = 256;
const LARGEST_REQUEST: usize = 32 << 10;
/// For each of the handshake, the head and the body.
const READ_LIMIT: Duration = Duration::from_secs(5);
const CONNECTION_LIMIT: Duration = Duration::from_secs(60);

/// Its key is never stored, so its certificate may last as long as the CA.
pub(super) fn acceptor(authority: &Authority) -> Result<TlsAcceptor> {
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256)?;
    let profile =
        Profile { usage: Usage::Server, alt_names: vec![SERVER_NAME.into()], ..Profile::client(SERVER_NAME, &[]) };
    let validity: Validity = authority.certificate().validity;
    let chain = vec![CertificateDer::from(authority.issue(&profile, &key, validity)?.der().to_vec())];
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.pem().as_bytes())?)?;
    Ok(Arc::new(config).into())
}

pub(super) async fn serve(listener: TcpListener, tls: TlsAcceptor, verifier: &Verifier<impl Records>) -> Infallible {
    let talk = async |stream: TcpStream, caller: IpAddr| -> Result<()> {
        let stream = TokioIo::new(timeout(READ_LIMIT, tls.accept(stream)).await??);
        let service = hyper::service::service_fn(move |request| answer(request, caller, verifier));
        let mut server = hyper::server::conn::http1::Builder::new();
        server.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(READ_LIMIT);
        Ok(server.serve_connection(stream, service).await?)
    };
    let handle = async |accepted: std::io::Result<(TcpStream, std::net::SocketAddr)>| match accepted {
        Ok((stream, caller)) => drop(timeout(CONNECTION_LIMIT, talk(stream, caller.ip())).await),
        // Most likely out of descriptors, for now.
        Err(_) => tokio::time::sleep(READ_LIMIT).await,
    };
    futures::stream::repeat(()).then(|()| listener.accept()).for_each_concurrent(CONNECTIONS, handle).await;
    std::future::pending().await
}

async fn answer(
    request: http::Request<Incoming>,
    caller: IpAddr,
    verifier: &Verifier<impl Records>,
) -> Result<Response<Full<Bytes>>, http::Error> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET, AUTHORITY_PATH) => (StatusCode::OK, json!({"authority": verifier.authority})),
        (&Method::POST, ENROL_PATH) => {
            let body = timeout(READ_LIMIT, Limited::new(request.into_body(), LARGEST_REQUEST).collect()).await;
            let body = body.ok().and_then(Result::ok).map(|body| body.to_bytes()).unwrap_or_default();
            match verifier.enrol(&body, caller).await {
                Ok(grant) => (StatusCode::OK, json!(grant)),
                Err(Rejection::Refused(refusal)) => (StatusCode::FORBIDDEN, json!(refusal)),
                Err(Rejection::Failed(_)) => {
                    (StatusCode::SERVICE_UNAVAILABLE, json!({"message": "the verifier failed, and its log says why"}))
                }
            }
        }
        _ => (StatusCode::NOT_FOUND, json!({"message": "this verifier has no such route"})),
    };
    Response::builder().status(status).header("content-type", "application/json").body(body.to_string().into())
}
