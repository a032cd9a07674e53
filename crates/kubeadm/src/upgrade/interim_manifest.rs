//! The kubelet starts no static pod while one of the same name is ending, and tries again only 10 to 15 s later. So a
//! changed manifest is first written with an annotation, which ends the old pod, and then without it. To the kubelet that
//! is yet another pod, which it starts at once. If careen is killed in between, the first runs just as well.

use std::path::Path;

use careen_api::yaml;
use careen_core::Result;
use careen_core::files::replace_atomically;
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

fn marked(manifest: &str) -> Result<String> {
    let mut pod: Value = yaml::from_str(manifest)?;
    pod["metadata"]["annotations"][ANNOTATION] = "true".into();
    Ok(yaml::to_string(&pod)?)
}

/// Keeps the API server away while its etcd is replaced. Without that it takes requests and does not answer them, and
/// the kubelet waits 34 s for such an answer before it starts the new etcd.
pub(super) struct ApiServerPause {
    manifest: String,
}

impl ApiServerPause {
    pub(super) async fn begin(installed: &Installed) -> Result<Option<Self>> {
        let containers = Runtime::at(&installed.node.runtime_endpoint)?.system_containers().await?;
        let file = PodFile::of(Component::ApiServer, &Disk::at("/"))?;
        let Some((pod, file)) = newest_pod(Component::ApiServer, &containers).zip(file) else { return Ok(None) };
        replace_atomically(&Component::ApiServer.manifest(), marked(&file.text)?, 0o600)?;
        // It needs etcd to shut down.
        old_pod::wait_until_gone(Component::ApiServer, pod, installed).await?;
        Ok(Some(Self { manifest: file.text }))
    }

    pub(super) fn end(self) -> Result<()> {
        replace_atomically(&Component::ApiServer.manifest(), self.manifest, 0o600)
    }
}
