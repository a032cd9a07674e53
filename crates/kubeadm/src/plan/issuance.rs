//! What a control plane hands to others: signing requests for an external CA, and kubeconfigs for new users.

use std::path::Path;

use careen_core::{Failure, Result};
use careen_pki::{Credentials, Kubeconfig, Profile};

use super::certificates::{Ca, Issuer, KeyPair};
use super::kubeconfigs::{User, issued, to_text};
use super::{Action, PRIVATE, Plan};

/// A key and a request for each certificate and kubeconfig. Nothing is written if any of the files exists.
pub(crate) fn signing_requests(issuer: Issuer<'_>, kubeconfigs: &Path) -> Result<Plan> {
    let Issuer { plane, disk, keys, .. } = issuer;
    let mut plan = Plan::saying(format!("generating keys and CSRs in {}", plane.cluster.certificates_dir.display()));
    for pair in KeyPair::ALL.into_iter().filter(|pair| pair.is_used(plane.cluster)) {
        let KeyPair::Leaf(leaf) = pair else { continue };
        let (key, path) = (keys.take()?, pair.key_path(plane.cluster));
        plan.write(&path, key.pem(), PRIVATE);
        plan.write(path.with_extension("csr"), leaf.profile(plane)?.signing_request(&key)?, PRIVATE);
        plan.say(format!("  {}", pair.stem()));
    }
    plan.say(format!("generating keys and CSRs in {}", kubeconfigs.display()));
    for user in User::ALL {
        let (key, profile, path) = (keys.take()?, user.profile(plane.node), kubeconfigs.join(user.file_name()));
        let kubeconfig = Kubeconfig {
            cluster: plane.cluster.cluster_name.clone(),
            server: user.server(plane),
            authority: String::new(),
            user: profile.common_name.clone(),
            credentials: Credentials::Key(key.pem().to_owned()),
        };
        plan.write(&path, to_text(kubeconfig.document(), plane.cluster)?, PRIVATE);
        plan.write(path.with_extension("conf.csr"), profile.signing_request(&key)?, PRIVATE);
        plan.say(format!("  {}", user.file_name()));
    }
    for action in &plan.0 {
        if let Action::Write { path, .. } = action
            && disk.exists(path)
        {
            return Err(Failure::new(format!("file already exists: {}", path.display()))
                .hint("no key is ever replaced: choose empty folders with --cert-dir and --kubeconfig-dir"));
        }
    }
    Ok(plan)
}

/// With a token, the CA's key is not needed.
pub(crate) fn user_kubeconfig(issuer: Issuer<'_>, profile: &Profile, token: Option<&str>) -> Result<String> {
    let Issuer { plane, disk, .. } = issuer;
    if token.is_none() && Ca::Cluster.is_external(plane.cluster, disk) {
        return Err(Failure::new(format!("cannot sign without {}", plane.pki("ca.key").display()))
            .hint("have the external CA issue the user's certificate, or give --token"));
    }
    issued(issuer, plane.cluster_url(), profile, token)
}
