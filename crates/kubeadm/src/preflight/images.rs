//! Pulling the control plane's images.

use careen_api::kubeadm::PullPolicy;
use careen_core::{Context, Reporter, Result};
use futures::{StreamExt, stream};

use super::{Finding, judge};
use crate::cri::Runtime;
use crate::plan::images;
use crate::settings::ControlPlane;

pub(crate) async fn pull_images(plane: ControlPlane<'_>, dry_run: bool, reporter: &Reporter) -> Result<()> {
    if dry_run {
        reporter.detail("[preflight] Would pull the required images");
        return Ok(());
    }
    reporter.detail("[preflight] Pulling images required for setting up a Kubernetes cluster");
    reporter.detail("[preflight] This might take a minute or two, depending on the speed of your internet connection");
    let registration = &plane.node.registration;
    if registration.image_pull_policy == PullPolicy::Never {
        return Ok(());
    }
    let (runtime, images) = (Runtime::at(&plane.node.runtime_endpoint)?, images::all(plane.cluster));
    let ensure = async |image: &String| {
        if registration.image_pull_policy == PullPolicy::IfNotPresent && runtime.has_image(image).await == Ok(true) {
            return Ok(());
        }
        let name = image.replace('/', "-");
        let pull = reporter.step(&name, format!("Pull {image}"), |_| runtime.pull(image));
        pull.await.with_context(|| format!("failed to pull image {image}"))
    };
    let at_once = if registration.image_pull_serial { 1 } else { images.len() };
    let outcomes: Vec<Result<()>> = stream::iter(&images).map(ensure).buffered(at_once).collect().await;
    let findings = outcomes.into_iter().filter_map(Result::err).map(|failure| Finding::new("ImagePull", failure));
    judge(findings.collect(), &registration.ignore_preflight_errors, reporter)
}
