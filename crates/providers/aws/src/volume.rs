//! How a control plane gets etcd's volume.

use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_core::{Check, Failure, Result, Wait};

use super::session::POLL_PAUSE;
use careen_aws_sdk::calls::call;
use careen_aws_sdk::{Aws, OwnInstance};

/// The EBS driver takes names from `xvdaa` on.
const DEVICE: &str = "/dev/xvdf";
/// The last instance may take minutes to let go of it.
const LIMIT: Duration = Duration::from_mins(10);

/// Attaches it to this instance unless it is already, and gives its device.
pub async fn attach_volume(id: &str) -> Result<PathBuf> {
    let by_nvme = format!("/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{}", id.replace('-', ""));
    let device =
        || [by_nvme.as_str(), DEVICE].into_iter().map(Path::new).find(|path| path.exists()).map(Path::to_owned);
    // After a reboot, the cluster must not depend on EC2's API.
    if let Some(device) = device() {
        return Ok(device);
    }
    let own = OwnInstance::ask().await?;
    let ec2 = Aws::load_for(&own.region).await.ec2();
    let attempt = async || {
        let obstacle = match call!(ec2.attach_volume().volume_id(id).instance_id(&own.id).device(DEVICE)) {
            Ok(_) => "it is being attached".into(),
            Err(error) if error.is_denial() || error.code() == Some("InvalidVolume.NotFound") => {
                return Err(error.into());
            }
            Err(error) => Failure::from(error).to_string(),
        };
        tokio::time::sleep(POLL_PAUSE).await;
        Ok(device().map_or(Check::Pending(obstacle), Check::Ready))
    };
    Wait::new(format!("the volume {id}"), LIMIT).poll(attempt).await
}
