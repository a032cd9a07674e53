//! Replacing the CAs, or the key of the Secrets, stage by stage. The state says how far it is, so any machine can go on.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use careen_api::cluster::{ClusterFile, Role};
use careen_api::kubeadm::ClusterConfiguration;
use careen_cluster::{ClusterFolder, UpOptions, kubeconfig};
use careen_core::{Context, Failure, Reporter, Result, Wait};
use careen_kube::{Client, unless_status};
use careen_kubeadm::certs::rotation::{CaRotation, CaStage};
use careen_kubeadm::encryption::{self, Keyring};
use careen_kubeadm::tokens::publish_authority;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::access::{authority_in, save_kubeconfig};
use crate::host::Request;
use crate::hosts::Hosts;
use crate::members::{Members, each};
use crate::session::Session;
use crate::state::State;
use crate::transfer::Supplies;

/// client-go reads its token's file once a minute.
const TOKEN_CACHE: Duration = Duration::from_secs(65);
const CONSEQUENCES: &str = "This restarts each node's kubelet and control plane in turn. Afterwards the cluster refuses \
    every kubeconfig, client certificate and service account token that is kept outside it.";
const API_LIMIT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    Authorities,
    SecretsKey,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rotation {
    stage: Stage,
    /// The nodes that have been through it.
    done: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Stage {
    Authorities { keys: Box<CaRotation>, at: CaStage },
    SecretsKey { old: Keyring, new: Keyring, at: KeyStage },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum KeyStage {
    /// Every API server can read with the new key.
    Read,
    /// They write with it, and every Secret is written again.
    Write,
    Retire,
}

impl Rotation {
    fn subject(&self) -> Subject {
        if matches!(self.stage, Stage::Authorities { .. }) { Subject::Authorities } else { Subject::SecretsKey }
    }

    pub(crate) fn is_unfinished(&self, cluster: &str) -> Failure {
        let command = if self.subject() == Subject::Authorities { "certs rotate-ca" } else { "secrets rotate-key" };
        Failure::new("a rotation has not finished").hint(format!("run `careen {command} --cluster {cluster}`"))
    }
}

impl Stage {
    fn title(&self) -> &'static str {
        match self {
            Self::Authorities { at: CaStage::Trust, .. } => "1 of 4: trusting the new CAs beside the old",
            Self::Authorities { at: CaStage::Sign, .. } => "2 of 4: moving the control planes to the new CAs",
            Self::Authorities { at: CaStage::Kubelets, .. } => {
                "3 of 4: renewing the kubelets' certificates and the pods' tokens"
            }
            Self::Authorities { at: CaStage::Retire, .. } => "4 of 4: retiring the old CAs",
            Self::SecretsKey { at: KeyStage::Read, .. } => "1 of 3: adding the new key",
            Self::SecretsKey { at: KeyStage::Write, .. } => "2 of 3: storing every Secret under it",
            Self::SecretsKey { at: KeyStage::Retire, .. } => "3 of 3: retiring the old key",
        }
    }

    fn next(mut self) -> Option<Self> {
        match &mut self {
            Self::Authorities { at: at @ CaStage::Trust, .. } => *at = CaStage::Sign,
            Self::Authorities { at: at @ CaStage::Sign, .. } => *at = CaStage::Kubelets,
            Self::Authorities { at: at @ CaStage::Kubelets, .. } => *at = CaStage::Retire,
            Self::SecretsKey { at: at @ KeyStage::Read, .. } => *at = KeyStage::Write,
            Self::SecretsKey { at: at @ KeyStage::Write, .. } => *at = KeyStage::Retire,
            _ => return None,
        }
        Some(self)
    }

    fn request(&self, node: &str, state: &State, cluster: &ClusterConfiguration) -> Result<Option<Request>> {
        let entry = state.hosts.get(node).with_context(|| format!("{node} is not among the cluster's hosts"))?;
        let is_control_plane = entry.role == Role::ControlPlane;
        Ok(match self {
            Self::Authorities { keys, at } => {
                let change =
                    keys.change(*at, cluster, (node, entry.node_address, is_control_plane), Timestamp::now())?;
                change.map(|change| Request::RotateCa { change: change.into(), cluster: cluster.clone().into() })
            }
            Self::SecretsKey { old, new, at } => is_control_plane.then(|| {
                Request::InstallKeyring(match at {
                    KeyStage::Read => old.followed_by(new),
                    KeyStage::Write => new.followed_by(old),
                    KeyStage::Retire => new.clone(),
                })
            }),
        })
    }

    /// What follows once every node has been through it.
    async fn conclude(&self, client: &Client, kubeconfig: &str) -> Result<()> {
        match self {
            Self::Authorities { at: CaStage::Kubelets, .. } => tokio::time::sleep(TOKEN_CACHE).await,
            Self::Authorities { at: CaStage::Sign, .. } => {
                // The controller manager fills an empty token in.
                let tokens = ListParams::default().fields("type=kubernetes.io/service-account-token");
                patch_secrets(client, tokens, json!({"data": {"token": null}})).await?;
            }
            Self::Authorities { .. } => {
                publish_authority(client, &authority_in(kubeconfig).context("admin.conf has no CA")?).await?;
            }
            // The API server stores an unchanged object again if it was under another key than the first.
            Self::SecretsKey { at: KeyStage::Write, .. } => {
                patch_secrets(client, ListParams::default(), json!({})).await?
            }
            Self::SecretsKey { .. } => {}
        }
        Ok(())
    }
}

async fn patch_secrets(client: &Client, selection: ListParams, patch: Value) -> Result<()> {
    let (all, mut selection) = (Api::<Secret>::all(client.clone()), selection.limit(500));
    loop {
        let page = Wait::new("the list of Secrets", API_LIMIT).retry(|| all.list_metadata(&selection)).await?;
        let write = async |(namespace, name): (String, String)| {
            let (secrets, options) = (Api::<Secret>::namespaced(client.clone(), &namespace), PatchParams::default());
            let attempt =
                async || unless_status(404, secrets.patch_metadata(&name, &options, &Patch::Merge(&patch)).await);
            Wait::new(format!("the Secret {namespace}/{name} to be written"), API_LIMIT).retry(attempt).await
        };
        each(page.iter().map(|secret| (secret.namespace().unwrap_or_default(), secret.name_any())), write).await?;
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => selection = selection.continue_token(&token),
            None => return Ok(()),
        }
    }
}

pub(crate) async fn run(
    subject: Subject,
    folder: &ClusterFolder,
    file: &ClusterFile,
    options: &UpOptions,
    reporter: &Reporter,
) -> Result<()> {
    let (name, hosts) = (folder.name(), Hosts::lock(folder.name(), file, reporter).await?);
    let state = hosts.finished_state(name)?;
    if !hosts.missing.is_empty() {
        let away = Failure::new("not every host answers, so none was changed");
        let hint = "bring it back, or take it out of the file and run `careen up`";
        return Err(away
            .because(hosts.missing.iter().map(|(node, why)| format!("{node}: {why}")).join("\n"))
            .hint(hint));
    }
    if state.record.roll.is_some() || !state.hosts.keys().all(|node| state.has_joined(node)) {
        return Err(Failure::new("the last `up` has not finished").hint("run it again first"));
    }
    let (members, _lock) =
        (Members::new(state.clone(), hosts.members, Supplies::new(&options.components)), folder.lock(reporter).await?);
    match &state.rotation {
        Some(begun) if begun.subject() != subject => return Err(begun.is_unfinished(name)),
        Some(_) => reporter.note("Going on with the rotation that has not finished"),
        None => {
            let stage = first_stage(subject, &*members.lead()?, &state.record.spec()?.cluster).await?;
            if subject == Subject::Authorities {
                options.consent.obtain(CONSEQUENCES, reporter)?;
            }
            members.update(|state| state.rotation = Some(Rotation { stage, done: BTreeSet::new() })).await?;
        }
    }
    finish(&members, folder, reporter).await.map_err(|failure| failure.hint("run this again to go on"))
}

async fn first_stage(subject: Subject, lead: &Session, cluster: &ClusterConfiguration) -> Result<Stage> {
    if subject == Subject::SecretsKey {
        let path = encryption::own_config(cluster)
            .ok_or_else(|| Failure::bad_input("this cluster's Secrets are not stored under a key of careen's"))?;
        let old =
            Keyring::parse(&lead.read(&path).await?).with_context(|| format!("could not use {}", path.display()))?;
        return Ok(Stage::SecretsKey { old, new: Keyring::generate()?, at: KeyStage::Read });
    }
    let mut files = BTreeMap::new();
    for name in CaRotation::inputs(cluster) {
        let content = lead.read(cluster.certificates_dir.join(&name)).await;
        files
            .insert(name, content.map_err(|failure| failure.hint("an external CA can be replaced only by its owner"))?);
    }
    Ok(Stage::Authorities { keys: CaRotation::begin(cluster, files, Timestamp::now())?.into(), at: CaStage::Trust })
}

/// Takes a rotation that has begun, if there is one, to its end. Control planes go one at a time.
pub(crate) async fn finish(members: &Members, folder: &ClusterFolder, reporter: &Reporter) -> Result<()> {
    let state = members.state.borrow().clone();
    let (cluster, mut current) = (state.record.spec()?.cluster, state.rotation.clone());
    while let Some(Rotation { stage, done }) = current {
        reporter.note(format!("Stage {}", stage.title()));
        let advance = async |(node, host): (String, Rc<Session>)| {
            let Some(request) = stage.request(&node, &state, &cluster)?.filter(|_| !done.contains(&node)) else {
                return Ok(());
            };
            members.supplies.send_careen(&host, reporter).await?;
            reporter.step(&node, format!("Restarting {node}"), async |step| host.ask(&request, &step).await).await?;
            members.update(|state| state.rotation.iter_mut().for_each(|it| drop(it.done.replace(node.clone())))).await
        };
        for plane in members.with_role(Role::ControlPlane) {
            advance(plane).await?;
        }
        each(members.with_role(Role::Worker), advance).await?;
        let client = save_kubeconfig(folder, members).await?;
        kubeconfig::refresh(folder, reporter).await?;
        stage.conclude(&client, &folder.kubeconfig()?).await?;
        current = stage.next().map(|stage| Rotation { stage, done: BTreeSet::new() });
        members.update(|state| state.rotation.clone_from(&current)).await?;
    }
    Ok(())
}
