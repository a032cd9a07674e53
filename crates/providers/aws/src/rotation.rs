//! Replacing the key of the Secrets, with a roll of the control planes for each stage. The keys in S3 say how far it is.

use careen_api::cluster::ENCRYPTION_CONFIG;
use careen_cluster::{ClusterFolder, Consent, UpOptions, secrets};
use careen_core::{Context, Failure, Reporter, Result};
use careen_kubeadm::encryption::{Keyring, own_config};

use crate::assets::{KEYS, file_in, with_key_file};
use crate::session::Session;
use crate::site::Site;
use crate::state::{STATE, State};

pub(super) async fn run(site: &Site, folder: &ClusterFolder, options: &UpOptions, reporter: &Reporter) -> Result<()> {
    let state = site.store.read_json::<State>(STATE).await?.map(|(state, _)| state).filter(|state| state.finished);
    let state = state.ok_or_else(|| Failure::new("the cluster is not up").hint("run `careen up` first"))?;
    state.refuse_if_restoring()?;
    let observe = || Session::observe(site, &state.file, Consent { ask: None, ..options.consent });
    let mut session = observe().await?;
    if own_config(&session.design.spec.cluster).is_none() {
        return Err(Failure::bad_input("this cluster's Secrets are not stored under a key of careen's"));
    }
    let mut keys = session.found.keys.clone().context("the cluster has no keys")?;
    let mut keyring = Keyring::parse(str::from_utf8(&file_in(&keys[..], ENCRYPTION_CONFIG)?)?)?;
    if !keyring.is_rotating() && !session.plan()?.is_empty() {
        return Err(Failure::new("the last change has not finished").hint("run `careen up` first"));
    }
    options.consent.obtain("This drains and replaces each control plane, up to three times.", reporter)?;
    loop {
        if keyring.is_rotating() {
            reporter.note(format!("Stage {}", keyring.stage()));
            roll(&mut session, folder, options, reporter).await?;
        }
        if keyring.needs_secrets_rewritten() {
            secrets::store_under_first_key(&session.client().await?).await?;
        }
        keyring = keyring.next_stage()?;
        keys = with_key_file(&keys, ENCRYPTION_CONFIG, &keyring.to_yaml()?)?;
        site.store.write(KEYS, keys.clone(), None).await?;
        session = observe().await?;
        if !keyring.is_rotating() {
            reporter.note(format!("Stage {}", keyring.stage()));
            return roll(&mut session, folder, options, reporter).await;
        }
    }
}

async fn roll(session: &mut Session, folder: &ClusterFolder, options: &UpOptions, reporter: &Reporter) -> Result<()> {
    // All at once: an instance from an old template would wait for keys that S3 no longer has.
    session.write_templates().await?;
    session.observe_again().await?;
    Box::pin(session.converge(folder, options, reporter)).await.map(drop)
}
