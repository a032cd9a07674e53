use std::sync::Arc;

use careen_components::Source;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;

use crate::support::{FakeUpstream, Machine, Reply, Server, tunnelling_proxy};

fn new_authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, "private CA");
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

/// Connects the machine to an HTTPS upstream, whose CA it trusts through `SSL_CERT_FILE`.
fn secure_upstream(machine: &mut Machine) -> FakeUpstream {
    let (authority, key) = (new_authority(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))
        .unwrap();
    let upstream = FakeUpstream::start(Some(Arc::new(tls)), |_, reply| reply);
    let trusted = machine.path("ca.pem");
    fs_err::write(&trusted, authority.pem()).unwrap();
    machine.connect(&upstream).set("SSL_CERT_FILE", trusted);
    upstream
}

#[test]
fn a_server_that_another_authority_signed_is_sent_no_request() {
    let mut machine = Machine::new();
    let upstream = secure_upstream(&mut machine);
    fs_err::write(machine.path("ca.pem"), new_authority().pem()).unwrap();
    let report = machine.fetch();
    assert!(report.said().contains("certificate"), "{}", report.said());
    assert!(upstream.front.requests().is_empty());
}

#[test]
fn https_proxy_carries_every_https_request() {
    let mut machine = Machine::new();
    let upstream = secure_upstream(&mut machine);
    let proxy = tunnelling_proxy(upstream.front.address);
    assert_eq!(machine.set("HTTPS_PROXY", &proxy.url).fetch().result.unwrap().source, Source::Upstream);
    assert!(proxy.count(&upstream.front.address.to_string()) >= upstream.front.requests().len());
}

#[test]
fn a_proxy_that_refuses_leads_to_packages_unless_no_proxy_names_the_host() {
    let mut machine = Machine::new();
    let upstream = secure_upstream(&mut machine);
    let proxy = Server::start(None, |_, _| Reply::status(403));
    let report = machine.set("HTTPS_PROXY", &proxy.url).fetch();
    assert!(report.said().contains("cannot be reached with the proxy in HTTPS_PROXY"), "{}", report.said());
    let set = report.result.unwrap();
    assert_eq!((set.source, upstream.front.requests().len()), (Source::Packages, 0));

    fs_err::remove_dir_all(set.root).unwrap();
    assert_eq!(machine.set("NO_PROXY", "127.0.0.1").fetch().result.unwrap().source, Source::Upstream);
}
