//! What can be saved of a cluster whose machines are out of reach.

use std::path::Path;
use std::time::Duration;

use careen_api::yaml;
use careen_cluster::dump::{object_lists, without_credentials};
use careen_cluster::{ClusterProvider, Progress};
use careen_core::{Failure, Result};
use futures::{AsyncReadExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::time::sleep;

use super::ExternalCluster;

const MOST_PODS: u32 = 200;
const LONGEST_LOG: u64 = 512 << 10;
const LOGS_PATIENCE: Duration = Duration::from_secs(30);

/// The other controller's statuses, the cluster's objects and the end of its containers' logs. `errors.txt` says what is
/// missing, so there is a dump also of a cluster that never started.
pub(super) async fn write(cluster: &ExternalCluster, target: &Path) -> Result<()> {
    let (mut files, mut errors, mut statuses) = (Vec::new(), String::new(), Vec::new());
    for object in &cluster.spec.objects {
        match cluster.objects.find(object).await {
            // The rest may be a Secret's data.
            Ok(live) => {
                statuses.extend(live.map(
                    |live| json!({"kind": live["kind"], "name": live["metadata"]["name"], "status": live["status"]}),
                ))
            }
            Err(failure) => errors += &format!("{failure}\n"),
        }
    }
    files.push(("provider.yaml".to_owned(), yaml::stream(statuses)));
    let read_inside = async {
        let client = match cluster.progress().await? {
            Progress::Reachable { access, .. } => access.connect(cluster.policy).await?,
            Progress::Waiting(reason) | Progress::Gone(reason) => return Err(Failure::new(reason)),
        };
        files.extend(object_lists(&client).await?);
        container_logs(&client).await.map(|logs| files.extend(logs))
    };
    if let Err(failure) = read_inside.await {
        errors += &format!("could not read the cluster: {failure}\n");
    }
    files.extend((!errors.is_empty()).then(|| ("errors.txt".into(), errors)));

    for (name, text) in without_credentials(files)? {
        let path = target.join(name);
        path.parent().map_or(Ok(()), fs_err::create_dir_all)?;
        fs_err::write(path, text)?;
    }
    Ok(())
}

async fn container_logs(client: &Client) -> Result<Vec<(String, String)>> {
    let pods = Api::<Pod>::all(client.clone()).list(&ListParams::default().limit(MOST_PODS)).await?;
    let containers = pods.iter().flat_map(|pod| {
        let all = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
        all.map(|container| (pod.namespace().unwrap_or_default(), pod.name_any(), container.name.clone()))
    });
    let read = async |(namespace, pod, container): (String, String, String)| {
        let name = format!("pods/{}.log", format!("{namespace}_{pod}_{container}").replace('/', "_"));
        let wanted = LogParams { container: Some(container), tail_lines: Some(2000), ..LogParams::default() };
        let log = async {
            let (pods, mut bytes) = (Api::<Pod>::namespaced(client.clone(), &namespace), Vec::new());
            Box::pin(pods.log_stream(&pod, &wanted).await?).take(LONGEST_LOG).read_to_end(&mut bytes).await?;
            Result::<_>::Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        (name, log.await.unwrap_or_else(|failure| format!("could not read this log: {failure}\n")))
    };
    Ok(stream::iter(containers).map(read).buffer_unordered(8).take_until(sleep(LOGS_PATIENCE)).collect().await)
}
