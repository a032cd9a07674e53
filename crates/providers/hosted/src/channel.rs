//! How the operator asks a pod: one question on each connection, over TLS in which both sides show a certificate.
//!
//! Each cluster has an authority of its own, whose key is dropped once it has signed those two.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use careen_cluster::requests::within;
use careen_core::{Context, Failure, Result};
use careen_pki::{Authority, KeyAlgorithm, PrivateKey, Profile, Usage, Validity};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::pod::CHANNEL_PORT;

/// In the Secret: the authority's certificate, then one side's certificate and key.
pub(super) const POD_KEYS: [&str; 3] = ["ca.crt", "pod.crt", "pod.key"];
const OPERATOR_KEYS: [&str; 3] = ["ca.crt", "operator.crt", "operator.key"];
const SERVER_NAME: &str = "host.careen.dev";
const KEY_LIFE: Duration = Duration::from_hours(365 * 24);
const QUESTION_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_QUESTION: u64 = 1024;
const LARGEST_ANSWER: usize = 256 << 20;

/// A line of JSON. The answer is a line with the outcome, and then the content. A pod can be older than its
/// operator, so a new form of an answer takes a new version here.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Question {
    #[serde(rename = "v1/health")]
    Health,
    #[serde(rename = "v1/dump")]
    Dump,
}

pub(super) fn new_keys() -> Result<BTreeMap<&'static str, String>> {
    let new_key = || PrivateKey::generate(KeyAlgorithm::EcdsaP256);
    let validity = Validity::starting(Timestamp::now(), KEY_LIFE)?;
    let authority = Authority::self_signed("careen-host-ca", new_key()?, validity)?;
    let pod = Profile { usage: Usage::Server, alt_names: vec![SERVER_NAME.into()], ..Profile::client("pod", &[]) };
    let mut keys = BTreeMap::new();
    for (names, profile) in [(POD_KEYS, pod), (OPERATOR_KEYS, Profile::client("operator", &[]))] {
        let key = new_key()?;
        let certificate = authority.issue(&profile, &key, validity)?;
        keys.extend(names.into_iter().zip([authority.certificate().pem(), certificate.pem(), key.pem().to_owned()]));
    }
    Ok(keys)
}

struct Identity {
    roots: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    fn read([authority, certificate, key]: [&str; 3], read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(&read(authority)?)?)?;
        let chain = vec![CertificateDer::from_pem_slice(&read(certificate)?)?];
        Ok(Self { roots: roots.into(), chain, key: PrivateKeyDer::from_pem_slice(&read(key)?)? })
    }

    fn client(self) -> Result<TlsConnector> {
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots)
            .with_client_auth_cert(self.chain, self.key)?;
        Ok(Arc::new(config).into())
    }

    fn server(self) -> Result<TlsAcceptor> {
        let clients = WebPkiClientVerifier::builder_with_provider(self.roots, default_provider().into()).build()?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_single_cert(self.chain, self.key)?;
        Ok(Arc::new(config).into())
    }
}

pub(super) async fn ask(secret: &Secret, pod: IpAddr, question: Question, limit: Duration) -> Result<Vec<u8>> {
    let entry = |name: &str| {
        let found = secret.data.as_ref().and_then(|data| data.get(name));
        Ok(found.with_context(|| format!("the pod's Secret has no {name}"))?.0.clone())
    };
    let (client, address) = (Identity::read(OPERATOR_KEYS, entry)?.client()?, SocketAddr::new(pod, CHANNEL_PORT));
    within(limit, exchange(client, address, question)).await.map_err(|failure| {
        failure.within(format!("could not ask the pod at {address}")).hint("check that no NetworkPolicy is in the way")
    })
}

async fn exchange(client: TlsConnector, address: SocketAddr, question: Question) -> Result<Vec<u8>> {
    let mut stream = client.connect(SERVER_NAME.try_into()?, TcpStream::connect(address).await?).await?;
    stream.write_all(format!("{}\n", serde_json::to_string(&question)?).as_bytes()).await?;
    stream.flush().await?;
    let mut answer = BufReader::new(stream.take(LARGEST_ANSWER as u64));
    let (mut outcome, mut content) = (String::new(), Vec::new());
    answer.read_line(&mut outcome).await?;
    serde_json::from_str::<Result<()>>(&outcome)??;
    // TLS makes an answer that breaks off an error.
    answer.read_to_end(&mut content).await?;
    if outcome.len() + content.len() == LARGEST_ANSWER {
        return Err(Failure::new(format!("the answer is over the limit of {} MiB", LARGEST_ANSWER >> 20)));
    }
    Ok(content)
}

/// `folder` holds the [`POD_KEYS`].
pub(super) fn acceptor(folder: &Path) -> Result<TlsAcceptor> {
    Identity::read(POD_KEYS, |name| Ok(fs_err::read(folder.join(name))?))?.server()
}

pub(super) async fn answer(
    acceptor: &TlsAcceptor,
    connection: TcpStream,
    reply: impl AsyncFnOnce(Question) -> Result<Vec<u8>>,
) -> Result<()> {
    let listen = async {
        let (mut stream, mut line) = (acceptor.accept(connection).await?, String::new());
        BufReader::new((&mut stream).take(LONGEST_QUESTION)).read_line(&mut line).await?;
        Result::<_>::Ok((stream, line))
    };
    let (mut stream, line) = timeout(QUESTION_LIMIT, listen).await??;
    let outcome = match serde_json::from_str(&line) {
        Ok(question) => reply(question).await,
        Err(_) => Err(Failure::new(format!("the pod's careen is too old to know the question {}", line.trim()))),
    };
    stream.write_all(format!("{}\n", serde_json::to_string(&outcome.as_ref().map(drop))?).as_bytes()).await?;
    stream.write_all(&outcome.unwrap_or_default()).await?;
    Ok(stream.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    fn identity(keys: &BTreeMap<&str, String>, names: [&str; 3]) -> Identity {
        Identity::read(names, |name| Ok(keys[name].clone().into())).unwrap()
    }

    async fn talk(client: TlsConnector, server: Identity) -> Result<Vec<u8>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let reply = async |question| Ok(format!("{question:?}").into());
        let serve = async { answer(&server.server()?, listener.accept().await?.0, reply).await };
        tokio::join!(exchange(client, listener.local_addr()?, Question::Dump), serve).0
    }

    #[tokio::test]
    async fn a_pod_answers_only_to_its_own_operators_key() {
        let (own, other) = (new_keys().unwrap(), new_keys().unwrap());
        let (pod, operator) = (|| identity(&own, POD_KEYS), || identity(&own, OPERATOR_KEYS));
        assert_eq!(talk(operator().client().unwrap(), pod()).await.unwrap(), b"Dump");

        let stranger = Identity { roots: operator().roots, ..identity(&other, OPERATOR_KEYS) };
        let keyless = ClientConfig::builder_with_provider(default_provider().into());
        let keyless = keyless.with_safe_default_protocol_versions().unwrap().with_root_certificates(operator().roots);
        for client in
            [stranger.client().unwrap(), pod().client().unwrap(), Arc::new(keyless.with_no_client_auth()).into()]
        {
            assert!(talk(client, pod()).await.is_err());
        }
        let other_pod = Identity { roots: pod().roots, ..identity(&other, POD_KEYS) };
        assert!(talk(operator().client().unwrap(), other_pod).await.is_err());
    }
}
