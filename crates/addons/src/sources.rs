//! From add-ons to their files, each with the renderer that suits them.

use careen_api::addon::Addon;
use careen_components::{Cache, Settings};
use careen_core::{Context, Failure, Reporter, Result};
use futures::future::try_join_all;
use kube::Client;
use tempfile::TempDir;

use crate::api::Api;
use crate::bad_input;
use crate::fetch::{FetchPolicy, fetch, private_folder};
use crate::render::{self, Renderer};

/// An add-on whose files are at hand, until this is dropped.
pub struct Fetched {
    pub(crate) addon: Addon,
    pub(crate) source: String,
    pub(crate) pin: Option<String>,
    pub(crate) renderer: Renderer,
    _scratch: TempDir,
}

#[derive(Clone)]
pub struct Sources {
    pub(crate) policy: FetchPolicy,
    pub(crate) cache: Cache,
}

impl Sources {
    /// `components` says where Helm and kustomize come from, and whether careen is offline.
    pub fn new(policy: FetchPolicy, components: Settings) -> Self {
        Self {
            policy: FetchPolicy { offline: policy.offline || components.offline, ..policy },
            cache: Cache::new(components),
        }
    }

    /// ConfigMaps and Secrets, of sources and of credentials, are read as `client`'s user.
    pub async fn fetch(&self, addons: &[Addon], client: Option<&Client>, reporter: &Reporter) -> Result<Vec<Fetched>> {
        self.fetch_as(addons, client.cloned().map(Api::new).as_ref(), reporter).await
    }

    pub(crate) async fn fetch_as(
        &self,
        addons: &[Addon],
        api: Option<&Api>,
        reporter: &Reporter,
    ) -> Result<Vec<Fetched>> {
        let fetches = addons.iter().map(|addon| async move {
            addon.validate().map_err(bad_input)?;
            let location = addon.spec.source.location().map_err(Failure::bad_input)?;
            let fetched = async {
                let scratch = private_folder()?;
                let (files, pin) = fetch(addon, location, self.policy, api, scratch.path(), reporter).await?;
                let renderer = render::choose(addon, files, self.policy, &self.cache, scratch.path(), reporter).await?;
                Result::<_>::Ok(Fetched {
                    addon: addon.clone(),
                    source: location.to_string(),
                    pin,
                    renderer,
                    _scratch: scratch,
                })
            };
            fetched.await.with_context(|| format!("could not fetch {} from {location}", addon.name))
        });
        try_join_all(fetches).await
    }
}
