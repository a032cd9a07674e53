//! A joining kubelet's first certificate.
//!
//! It is fetched before the kubelet starts. A kubelet that bootstraps itself runs anonymously at first, is refused
//! by every watch, and backs off. This way a refusal also leaves no file behind.

use careen_core::{Check, Context, Failure, Result, Wait};
use careen_kube::RetryingClient;
use careen_pki::{KeyAlgorithm, PrivateKey};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::Api;
use kube::api::ObjectMeta;

use crate::plan::kubeconfigs::kubelet_profile;
use crate::settings::Node;

/// The PEM certificate and its key. The request is the one that a kubelet makes, so the same rules approve it.
pub(super) async fn request(node: &Node, client: &RetryingClient) -> Result<(String, PrivateKey)> {
    let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256)?;
    let spec = CertificateSigningRequestSpec {
        request: ByteString(kubelet_profile(node.registered_name()).signing_request(&key)?.into()),
        signer_name: "kubernetes.io/kube-apiserver-client-kubelet".into(),
        usages: Some(vec!["digital signature".into(), "client auth".into()]),
        ..Default::default()
    };
    let metadata = ObjectMeta { generate_name: Some("csr-".into()), ..ObjectMeta::default() };
    let request = CertificateSigningRequest { metadata, spec, status: None };
    let created = client.create("/apis/certificates.k8s.io/v1/certificatesigningrequests", &request).await?;
    let name = created["metadata"]["name"].as_str().context("the signing request was given no name")?;
    let wait = Wait::new(format!("the kubelet's certificate signing request {name}"), node.timeouts.tls_bootstrap.0);
    let issued = |found: Option<&CertificateSigningRequest>| progress(found.context("the request was deleted")?);
    Ok((wait.watch_one(Api::all(client.kube()), name, issued).await?, key))
}

fn progress(request: &CertificateSigningRequest) -> Result<Check<String>> {
    let status = request.status.clone().unwrap_or_default();
    let conditions = status.conditions.unwrap_or_default();
    if let Some(refusal) = conditions.iter().find(|condition| ["Denied", "Failed"].contains(&&*condition.type_)) {
        let problem = format!("the kubelet's certificate signing request is marked {}", refusal.type_);
        return Err(Failure::new(problem).because(refusal.message.clone().unwrap_or_default()));
    }
    Ok(match status.certificate.filter(|certificate| !certificate.0.is_empty()) {
        Some(certificate) => Check::Ready(String::from_utf8(certificate.0)?),
        None if conditions.is_empty() => Check::Pending("nobody has approved it".into()),
        None => Check::Pending("it is approved, but nobody has signed it".into()),
    })
}
