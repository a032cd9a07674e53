//! `careen bench boot`: where a cluster's start-up goes, in seconds and in requests.

mod compare;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use careen_api::cluster::{ClusterFile, Mount};
use careen_api::patches::{Patch, PatchType, Target};
use careen_cluster::{ClusterFolder, Home};
use careen_core::files::{read_versioned, versioned, write_atomically};
use careen_core::{Context, Event, Failure, Reporter, Result};
use careen_lifecycle::Cluster;
use careen_pool::standalone::{check_spare, with_cluster};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::compare::regressions;

const FORMAT: u64 = 1;
/// Controllers are still starting when a cluster is usable, and how far they have got is chance.
const SETTLING: Duration = Duration::from_secs(5);
const POLICY_ON_NODE: &str = "/etc/careen-audit.yaml";
/// One line for each request, as it arrives. Health checks only tell how long something was waited for.
const POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete, Panic]
rules: [{level: None, nonResourceURLs: [/healthz*, /livez*, /readyz*]}, {level: Metadata}]
";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Boot {
    pub kubernetes_version: String,
    /// By the path of each step of `up`, and `thaw`.
    pub seconds: BTreeMap<String, f64>,
    /// By the program that sent them.
    pub requests: BTreeMap<String, f64>,
}

impl Boot {
    pub fn read(path: &Path) -> Result<Self> {
        let found = read_versioned(path, FORMAT).map_err(Failure::blame_input)?;
        found.ok_or_else(|| Failure::bad_input(format!("{} does not exist", path.display())).hint("--save writes one"))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let output = careen_core::OutputFile::create(path)?;
        fs_err::write(output.draft().path(), versioned(FORMAT, self)? + "\n")?;
        output.publish(0o644)
    }

    /// The median of each figure. One that a round lacks counts as 0 there.
    pub fn median(rounds: &[Self]) -> Self {
        let of = |figures: fn(&Self) -> &BTreeMap<String, f64>| {
            let middle = |name: &String| {
                let mut all = Vec::from_iter(rounds.iter().map(|it| figures(it).get(name).copied().unwrap_or(0.0)));
                all.sort_by(f64::total_cmp);
                (name.clone(), all[all.len() / 2])
            };
            rounds.iter().flat_map(|round| figures(round).keys()).map(middle).collect()
        };
        let kubernetes_version = rounds.first().map(|round| round.kubernetes_version.clone()).unwrap_or_default();
        Self { kubernetes_version, seconds: of(|it| &it.seconds), requests: of(|it| &it.requests) }
    }

    /// Starts one cluster, and removes it. With `as_spare`, it is frozen and claimed in between.
    pub async fn measure(
        home: &Home,
        file: &ClusterFile,
        as_spare: bool,
        timeout: Duration,
        reporter: &Reporter,
    ) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        write_atomically(&scratch.path().join("policy"), POLICY, 0o644)?;
        let (file, (timed, seconds)) = (audited(file, &scratch.path().join("policy"))?, timing(reporter));
        let read = async |folder: &ClusterFolder| {
            tokio::time::sleep(SETTLING).await;
            let provider = Cluster::stored(folder)?.provider;
            provider.dump(scratch.path(), &Reporter::silent()).await?;
            if as_spare {
                provider.freeze_until_used(reporter).await?;
                if provider.await_freeze(timeout).await? {
                    timed.step("thaw", "Thawing and checking it, as a claim does", |_| check_spare(folder)).await?;
                }
            }
            let seconds = seconds.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let kubernetes_version = careen_lifecycle::status(folder).kubernetes_version.unwrap_or_default();
            Ok(Self { kubernetes_version, seconds, requests: count_requests(scratch.path())? })
        };
        with_cluster(home, "bench", file, timeout, &timed, reporter, read).await
    }
}

/// The audit log goes to the API servers' own logs.
fn audited(file: &ClusterFile, policy: &Path) -> Result<ClusterFile> {
    let mut file = file.clone();
    let mount = Mount { host: policy.into(), node: POLICY_ON_NODE.into(), read_only: true, ..Mount::default() };
    let local = file.spec.provider.local_mut();
    local.ok_or_else(|| Failure::bad_input("only a local cluster's start can be measured"))?.mounts.push(mount);
    let add = |list: &str, value: Value| json!({"op": "add", "path": format!("/spec/{list}/-"), "value": value});
    let additions = json!([
        add("containers/0/command", format!("--audit-policy-file={POLICY_ON_NODE}").into()),
        add("containers/0/command", "--audit-log-path=-".into()),
        add("containers/0/volumeMounts", json!({"name": "bench", "mountPath": POLICY_ON_NODE, "readOnly": true})),
        add("volumes", json!({"name": "bench", "hostPath": {"path": POLICY_ON_NODE}})),
    ]);
    file.spec.patches.extend([
        Patch { target: Target::KubeApiServer, kind: PatchType::Json, patch: additions },
        Patch {
            target: Target::KubeletConfiguration,
            kind: PatchType::Merge,
            patch: json!({"containerLogMaxSize": "1Gi"}),
        },
    ]);
    Ok(file)
}

type Seconds = Arc<Mutex<BTreeMap<String, f64>>>;

fn timing(reporter: &Reporter) -> (Reporter, Seconds) {
    let (seconds, starts) = (Seconds::default(), Mutex::new(HashMap::new()));
    let (recorded, reporter) = (seconds.clone(), reporter.clone());
    let timed = Reporter::new(move |event| {
        let mut starts = starts.lock().unwrap_or_else(PoisonError::into_inner);
        match &event {
            Event::Started { step, .. } => drop(starts.insert(step.clone(), Instant::now())),
            Event::Finished { step, .. } => {
                let took = starts.get(step).map(|start| (step.clone(), start.elapsed().as_millis() as f64 / 1000.0));
                recorded.lock().unwrap_or_else(PoisonError::into_inner).extend(took);
            }
            _ => {}
        }
        reporter.emit(event);
    });
    (timed, seconds)
}

fn count_requests(dump: &Path) -> Result<BTreeMap<String, f64>> {
    let mut counts = BTreeMap::new();
    let files = walkdir::WalkDir::new(dump).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    for log in files.filter(|file| file.path().parent().is_some_and(|folder| folder.ends_with("kube-apiserver"))) {
        let text = String::from_utf8_lossy(&fs_err::read(log.path())?).into_owned();
        for event in
            text.lines().filter_map(|line| serde_json::from_str::<Value>(line.split_once(" stdout F ")?.1).ok())
        {
            let client = event["userAgent"].as_str().or(event["user"]["username"].as_str());
            if let Some(client) = client.and_then(|it| it.split('/').next()) {
                *counts.entry(client.to_owned()).or_default() += 1.0;
            }
        }
    }
    Some(counts).filter(|counts| !counts.is_empty()).context("the API server's log shows no request")
}
