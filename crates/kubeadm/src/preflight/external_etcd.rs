//! Whether an external etcd can be reached with the given files, and is new enough.

use std::path::Path;
use std::time::Duration;

use careen_api::kubeadm::{ClusterConfiguration, ExternalEtcd};
use careen_core::{Check, Context, Failure, Result, Wait};
use careen_kube::{config_trusting, connect, explain, get_text};
use futures::future::join_all;
use serde_json::Value;

use super::Finding;

const LIMIT: Duration = Duration::from_secs(10);

pub(super) async fn check(cluster: &ClusterConfiguration) -> Vec<Finding> {
    let Some(etcd) = &cluster.etcd.external else { return Vec::new() };
    let files = [&etcd.ca_file, &etcd.cert_file, &etcd.key_file];
    let missing = files.into_iter().filter(|file| !file.is_empty() && !Path::new(file).exists());
    let finding = |file| Finding::new("ExternalEtcdClientCertificates", format!("{file} doesn't exist"));
    let findings: Vec<_> = missing.map(finding).collect();
    if !findings.is_empty() {
        return findings;
    }
    let endpoints = if etcd.http_endpoints.is_empty() { &etcd.endpoints } else { &etcd.http_endpoints };
    let oldest = cluster.release().oldest_external_etcd;
    let outcomes = join_all(endpoints.iter().map(|endpoint| require_version(endpoint, etcd, oldest))).await;
    outcomes.into_iter().filter_map(Result::err).map(|failure| Finding::new("ExternalEtcdVersion", failure)).collect()
}

async fn require_version(endpoint: &str, etcd: &ExternalEtcd, oldest: [u32; 3]) -> Result<()> {
    let mut config = match etcd.ca_file.as_str() {
        "" => kube::Config::new(endpoint.parse()?),
        file => config_trusting(endpoint, &fs_err::read_to_string(file)?)?,
    };
    if endpoint.starts_with("http://") {
        // Or the client would look for the system's CAs, and fail on a host without any.
        config.root_cert.get_or_insert_default();
    }
    let given = |file: &String| Some(file.clone()).filter(|file| !file.is_empty());
    (config.auth_info.client_certificate, config.auth_info.client_key) =
        (given(&etcd.cert_file), given(&etcd.key_file));
    let strict = connect(config.clone())?;
    config.accept_invalid_certs = true;
    let lenient = connect(config)?;
    let ask = async || {
        let answer = match get_text(&strict, "/version").await {
            Err(error) if is_fine_for_go(&error) => get_text(&lenient, "/version").await,
            answer => answer,
        };
        Ok(Check::retrying(answer.map_err(explain)))
    };
    let answer: Value = serde_json::from_str(&Wait::new(format!("etcd at {endpoint}"), LIMIT).poll(ask).await?)?;
    let version = answer["etcdserver"].as_str().with_context(|| format!("{endpoint} did not tell its version"))?;
    let numbers: Vec<u32> = version.split(['.', '-']).take(3).filter_map(|number| number.parse().ok()).collect();
    if numbers[..] < oldest[..] {
        let oldest = oldest.map(|number| number.to_string()).join(".");
        return Err(Failure::new(format!("etcd at {endpoint} is version {version}, and {oldest} or newer is needed")));
    }
    Ok(())
}

/// The API server takes a certificate that `openssl req -x509` makes, and rustls does not. This check sends no secret,
/// so it then asks for the version unverified, and leaves the verdict to the API server.
fn is_fine_for_go(error: &kube::Error) -> bool {
    let Some(rustls::CertificateError::Other(fault)) = careen_kube::certificate_fault(error) else { return false };
    fault.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn the_version_is_asked_at_the_http_endpoints_and_judged_by_the_release() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let http_endpoints = vec![format!("http://{}", listener.local_addr().unwrap())];
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n{\"etcdserver\": \"3.5.23\"}").await.unwrap();
            }
        });
        let mut cluster = ClusterConfiguration::default();
        let endpoints = vec!["http://127.0.0.1:1".into()];
        cluster.etcd.external = Some(ExternalEtcd { endpoints, http_endpoints, ..ExternalEtcd::default() });
        cluster.kubernetes_version = "1.34".parse().unwrap();
        assert_eq!(check(&cluster).await, []);
        cluster.kubernetes_version = "1.35".parse().unwrap();
        assert!(check(&cluster).await[0].problem.ends_with("is version 3.5.23, and 3.5.24 or newer is needed"));
    }
}
