//! Serving certificates whose names have changed. Each keeps its key, so that one write replaces it.

use std::net::IpAddr;

use careen_api::kubeadm::ClusterConfiguration;
use careen_core::{Context, Result};
use careen_pki::{AltName, Profile};

use super::certificates::{Issuer, KeyPair, Leaf, with_intermediates};
use super::{PUBLIC, Plan, bracketed};
use crate::settings::ControlPlane;

impl Issuer<'_> {
    /// Adds the names that the configuration has, and takes away those that only `earlier` ones had. A name that
    /// someone put there by other means stays.
    pub(crate) fn with_current_names(&self, earlier: &[&ClusterConfiguration]) -> Result<Plan> {
        self.rename(|leaf, names| {
            let wanted = leaf.profile(self.plane)?.alt_names;
            for &cluster in earlier {
                let former = leaf.profile(ControlPlane { cluster, ..self.plane })?.alt_names;
                names.retain(|name| wanted.contains(name) || !former.contains(name));
            }
            names.extend(wanted.into_iter().filter(|name| !names.contains(name)).collect::<Vec<_>>());
            Ok(())
        })
    }

    pub(crate) fn moved_from(&self, old: IpAddr) -> Result<Plan> {
        self.rename(|_, names| {
            let moved = names.iter_mut().filter(|name| **name == AltName::Ip(old));
            moved.for_each(|name| *name = AltName::Ip(self.plane.address.ip()));
            Ok(())
        })
    }

    fn rename(&self, change: impl Fn(Leaf, &mut Vec<AltName>) -> Result<()>) -> Result<Plan> {
        let (mut plan, cluster) = (Plan::default(), self.plane.cluster);
        for leaf in [Leaf::ApiServer, Leaf::EtcdServer, Leaf::EtcdPeer] {
            let pair = KeyPair::Leaf(leaf);
            let path = pair.public_path(cluster);
            let Some(old) = self.disk.certificate(&path)?.filter(|_| pair.is_used(cluster)) else {
                continue;
            };
            let mut alt_names = old.alt_names.clone();
            change(leaf, &mut alt_names)?;
            if alt_names == old.alt_names {
                continue;
            }
            let (stem, names) = (pair.stem(), bracketed(&alt_names));
            if leaf.authority().is_external(cluster, self.disk) {
                plan.warn(format!("the external CA must issue a new {stem} certificate, for {names}"));
                continue;
            }
            let key = self.disk.key(&pair.key_path(cluster))?.with_context(|| format!("{stem} has no key"))?;
            let profile = Profile { alt_names, ..leaf.profile(self.plane)? };
            let new = self.issue(leaf.authority(), &profile, &key)?;
            plan.write(&path, with_intermediates(&new, &self.disk.certificates(&path)?), PUBLIC);
            plan.say(format!("[certs] {stem} serving cert is now signed for {names}"));
        }
        Ok(plan)
    }
}
