//! The images of the etcd releases that an upgrade only passes through.

use careen_api::kubeadm::PullPolicy;
use careen_components::Settings;
use careen_core::{Failure, Reporter, Result};

use crate::config::is_on_loopback;
use crate::cri::Runtime;
use crate::settings::Node;

/// Sees that the runtime has the image. With `only_looks`, it is enough that it may be pulled.
pub(super) async fn obtain(image: &str, node: &Node, only_looks: bool, reporter: &Reporter) -> Result<()> {
    let runtime = Runtime::at(&node.runtime_endpoint)?;
    if runtime.has_image(image).await? {
        return Ok(());
    }
    if node.registration.image_pull_policy == PullPolicy::Never {
        return Err(Failure::new("the pull policy is Never"));
    }
    if Settings::of_host()?.offline && !is_on_loopback(image) {
        return Err(Failure::new("CAREEN_OFFLINE is set"));
    }
    if only_looks {
        Ok(())
    } else {
        reporter.step("etcd-image", format!("Pull {image}"), |_| runtime.pull(image)).await
    }
}
