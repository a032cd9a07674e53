//! What a chart's `lookup` sees: a copy of the add-on's own objects, served to Helm on loopback.
//!
//! That is how charts keep a generated password across upgrades. Helm never gets the caller's credentials, and a chart
//! can read nothing that its permissions do not show.

use std::collections::BTreeMap;
use std::sync::Arc;

use careen_runtime::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::Catalog;
use crate::api::Api;
use crate::catalog::defined_by;
use crate::object::{Fields, api_version, group_path, split_api_version};
use crate::render::{Rendered, Target, normalize};

const LONGEST_REQUEST: u64 = 64 << 10;

/// Answers by path.
pub(super) struct View(Arc<BTreeMap<String, Value>>);

impl View {
    /// `None` if none of the objects exists.
    pub(super) async fn of_own_objects(
        api: &Api,
        target: &Target<'_>,
        catalog: &Catalog,
        draft: &[Rendered],
    ) -> Result<Option<Self>> {
        // Helm refuses an object whose kind it cannot find, even though its CRD is in the same chart.
        let mut catalog = catalog.clone();
        let values: Vec<_> = draft.iter().map(|one| &one.manifest.value).collect();
        let is_used = |(group, kind): (&str, &str)| {
            values.iter().any(|value| value["kind"] == kind && split_api_version(value["apiVersion"].text()).0 == group)
        };
        values.iter().filter(|value| defined_by(value).is_some_and(is_used)).for_each(|value| catalog.learn(value));

        let drafted = values.iter().filter_map(|value| normalize::locate(value, &catalog, target.namespace).ok());
        let recorded = target.past.inventory().iter().map(|entry| entry.address.clone());
        let addresses: BTreeMap<_, _> = drafted.chain(recorded).map(|address| (address.path(), address)).collect();
        let found = try_join_all(addresses.values().map(|address| api.get_if_allowed(address))).await?;
        let mut answers: BTreeMap<_, _> =
            addresses.into_keys().zip(found).filter_map(|(path, live)| Some((path, live?))).collect();
        if answers.is_empty() {
            return Ok(None);
        }
        answers.extend(discovery(&catalog));
        Ok(Some(Self(Arc::new(answers))))
    }

    /// Gives a kubeconfig, and the server, which stops when it is dropped.
    pub(super) async fn serve(&self) -> Result<(String, JoinSet<()>)> {
        // Helm sends no token without TLS, so other users of this machine are kept out by a secret path.
        let mut secret = [0; 16];
        aws_lc_rs::rand::fill(&mut secret).ok().context("no random numbers are available")?;
        let prefix = format!("/{}", hex::encode(secret));
        let listener = TcpListener::bind("127.0.0.1:0").await.context("could not listen on loopback for Helm")?;
        let kubeconfig = json!({
            "current-context": "view",
            "clusters": [{"name": "view", "cluster": {"server": format!("http://{}{prefix}", listener.local_addr()?)}}],
            "contexts": [{"name": "view", "context": {"cluster": "view"}}],
        });
        let (answers, mut server) = (self.0.clone(), JoinSet::new());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(answer(stream, prefix.clone(), answers.clone()));
            }
        });
        Ok((kubeconfig.to_string(), server))
    }
}

async fn answer(mut stream: TcpStream, prefix: String, answers: Arc<BTreeMap<String, Value>>) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(LONGEST_REQUEST)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let path = request.strip_prefix("GET ").and_then(|rest| rest.strip_prefix(&prefix)?.split([' ', '?']).next());
    let (code, body) = match path.and_then(|path| answers.get(path)) {
        Some(found) => (200, found.to_string()),
        None => (
            404,
            json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404})
                .to_string(),
        ),
    };
    let head = format!(
        "HTTP/1.1 {code} \r\ncontent-type: application/json\r\nconnection: close\r\ncontent-length: {}",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await
}

fn discovery(catalog: &Catalog) -> BTreeMap<String, Value> {
    let mut groups: BTreeMap<&str, BTreeMap<&str, Vec<Value>>> = BTreeMap::new();
    for ((group, name), kind) in &catalog.kinds {
        for version in &kind.versions {
            let resource =
                json!({"name": kind.resource, "kind": name, "namespaced": kind.namespaced, "verbs": ["get", "list"]});
            groups.entry(group).or_default().entry(version).or_default().push(resource);
        }
    }
    let (mut answers, mut listed) = (BTreeMap::new(), Vec::new());
    for (group, versions) in groups {
        let names: Vec<_> = versions
            .keys()
            .map(|version| json!({"groupVersion": api_version(group, version), "version": version}))
            .collect();
        listed.extend(
            (!group.is_empty()).then(|| json!({"name": group, "versions": names, "preferredVersion": names.first()})),
        );
        for (version, resources) in versions {
            let list =
                json!({"kind": "APIResourceList", "groupVersion": api_version(group, version), "resources": resources});
            answers.insert(group_path(group, version), list);
        }
    }
    let number = |index| catalog.kubernetes.trim_start_matches('v').split('.').nth(index);
    answers
        .insert("/version".into(), json!({"gitVersion": catalog.kubernetes, "major": number(0), "minor": number(1)}));
    answers.insert("/api".into(), json!({"kind": "APIVersions", "versions": ["v1"]}));
    answers.insert("/apis".into(), json!({"kind": "APIGroupList", "groups": listed}));
    answers
}
