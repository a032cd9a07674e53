//! What a verifier decides about a kubelet's certificate signing request. No I/O.

use careen_kubeadm::node::NODES_GROUP;
use careen_pki::{AltName, RequestedNames};
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;

use super::{Machine, Reason, Refusal};

const SERVING: &str = "kubernetes.io/kubelet-serving";
const CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";

/// The node that made an undecided request for one of a kubelet's two certificates. All others are left to people.
pub(super) fn requester(request: &CertificateSigningRequest) -> Option<&str> {
    let spec = &request.spec;
    let is_decided = request.status.iter().any(|status| status.conditions.iter().flatten().next().is_some());
    let is_ours =
        [SERVING, CLIENT].contains(&&*spec.signer_name) && spec.groups.iter().flatten().any(|it| it == NODES_GROUP);
    spec.username.as_ref()?.strip_prefix("system:node:").filter(|_| is_ours && !is_decided)
}

/// The signer itself checks the usages, and that a client certificate has no addresses.
pub(super) fn judge(pem: &[u8], node: &str, machine: Option<&Machine>) -> Result<(), Refusal> {
    let names = RequestedNames::from_pem(pem).map_err(|error| Reason::Malformed.because(error))?;
    if names.common_names != [format!("system:node:{node}")] || names.organizations != [NODES_GROUP] {
        return Err(Reason::WrongName.because(format!("{node} asked to be {:?}", names.common_names)));
    }
    let machine = machine.ok_or_else(|| Reason::UnknownMachine.because(format!("{node} is not on record")))?;
    if !machine.is_running {
        return Err(Reason::NotRunning.because(format!("{node} is not running")));
    }
    let is_own = |name: &&AltName| **name == AltName::Dns(node.into()) || machine.addresses.contains(name);
    match names.alt_names.iter().find(|name| !is_own(name)) {
        Some(name) => Err(Reason::WrongAddress.because(format!("{:?} is no address of {node}", name.to_string()))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use careen_pki::{KeyAlgorithm, PrivateKey, Profile};

    use super::*;

    #[test]
    fn only_a_running_machine_s_own_names_are_approved() {
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        let running = Machine { is_running: true, addresses: vec!["192.0.2.1".into()], ..Machine::default() };
        let stopped = Machine { is_running: false, ..running.clone() };
        for (user, group, names, machine, expected) in [
            ("a", NODES_GROUP, &["a", "192.0.2.1"][..], Some(&running), None),
            ("a", NODES_GROUP, &[], Some(&running), None),
            ("b", NODES_GROUP, &[], Some(&running), Some(Reason::WrongName)),
            ("a", "system:masters", &[], Some(&running), Some(Reason::WrongName)),
            ("a", NODES_GROUP, &["a", "192.0.2.2"], Some(&running), Some(Reason::WrongAddress)),
            ("a", NODES_GROUP, &["kubernetes"], Some(&running), Some(Reason::WrongAddress)),
            ("a", NODES_GROUP, &[], Some(&stopped), Some(Reason::NotRunning)),
            ("a", NODES_GROUP, &[], None, Some(Reason::UnknownMachine)),
        ] {
            let alt_names = names.iter().map(|&name| name.into()).collect();
            let profile = Profile { alt_names, ..Profile::client(&format!("system:node:{user}"), &[group]) };
            let verdict = judge(profile.signing_request(&key).unwrap().as_bytes(), "a", machine);
            assert_eq!(verdict.err().map(|refusal| refusal.reason), expected, "{profile:?}");
        }
    }
}
