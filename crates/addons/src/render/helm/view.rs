//! The API server that Helm sees, on loopback. It passes reads of objects on, and nothing else.
//!
//! Helm never gets the caller's credentials, and a chart can read nothing that its permissions do not show.

use std::collections::BTreeMap;
use std::sync::Arc;

use careen_core::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::Catalog;
use crate::api::Api;
use crate::object::{api_version, group_path};
use crate::render::{Lookups, Target};

const LONGEST_REQUEST: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct View {
    /// By path.
    discovery: Arc<BTreeMap<String, Value>>,
    api: Option<Api>,
    lookups: Lookups,
}

impl View {
    pub(super) fn new(target: &Target<'_>, catalog: &Catalog) -> Self {
        Self { discovery: Arc::new(discovery(catalog)), api: target.api.cloned(), lookups: target.lookups.clone() }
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
        let (view, mut server) = (self.clone(), JoinSet::new());
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(answer(stream, prefix.clone(), view.clone()));
            }
        });
        Ok((kubeconfig.to_string(), server))
    }
}

async fn answer(mut stream: TcpStream, prefix: String, view: View) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(LONGEST_REQUEST)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let path = request.strip_prefix("GET ").and_then(|rest| rest.strip_prefix(&prefix)?.split([' ', '?']).next());
    let found = match path {
        Some(path) if !view.discovery.contains_key(path) => view.lookups.ask(view.api.as_ref(), path).await,
        _ => path.and_then(|path| view.discovery.get(path)).cloned(),
    };
    let (code, body) = match found {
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
