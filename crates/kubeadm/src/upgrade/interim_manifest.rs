//! The kubelet starts no static pod while one of the same name is ending, and tries again only 10 to 15 s later. So a
//! changed manifest is first written with an annotation, which ends the old pod, and then without it. To the kubelet that
//! is yet another pod, which it starts at once. If careen is killed in between, the first runs just as well.

use std::path::Path;

use careen_api::yaml;
use careen_core::Result;
use careen_core::files::replace_atomically;
use futures::TryFutureExt;
use jiff::Timestamp;
use serde_json::Value;

use super::old_pod;
use crate::cri::{Runtime, newest_pod};
use crate::installed::Installed;
use crate::layout::Component;
use crate::plan::{Disk, Plan};
use crate::pod_file::PodFile;

pub(super) const ANNOTATION: &str = "careen.dev/interim";

pub(super) fn mark(mut plan: Plan, manifest: &Path) -> Result<Plan> {
    let Some(text) = plan.written(manifest).map(marked).transpose()? else { return Ok(plan) };
    drop(plan.postpone(manifest));
    plan.write(manifest, text, 0o600);
    Ok(plan)
}

/// With the time, so that it differs from an interim manifest that a kill has left.
fn marked(manifest: &str) -> Result<String> {
    let mut pod: Value = yaml::from_str(manifest)?;
    pod["metadata"]["annotations"][ANNOTATION] = Timestamp::now().to_string().into();
    Ok(yaml::to_string(&pod)?)
}

/// Keeps the API server away while `work` replaces its etcd. Without that it takes requests and does not answer them,
/// and the kubelet waits 34 s for such an answer before it starts the new etcd.
pub(super) async fn without_api_server(installed: &Installed, work: impl Future<Output = Result<()>>) -> Result<()> {
    let (component, runtime) = (Component::ApiServer, Runtime::at(&installed.node.runtime_endpoint)?);
    let (containers, file) = (runtime.system_containers().await?, PodFile::of(component, &Disk::at("/"))?);
    let Some((pod, file)) = newest_pod(component, &containers).zip(file) else { return work.await };
    replace_atomically(&component.manifest(), marked(&file.text)?, 0o600)?;
    // It needs etcd to shut down.
    let outcome = old_pod::wait_until_gone(component, pod, installed).and_then(|()| work).await;
    outcome.and(replace_atomically(&component.manifest(), file.text, 0o600))
}
