//! What careen does on AWS. Every client comes from [`Aws`], so that every call is paced.

mod clients;
mod error;
mod instances;
mod janitor;
mod logs;
mod s3;

pub use clients::{Aws, AwsOptions, sdk};
pub use error::{AwsError, AwsResult};
pub use instances::Instances;
pub use janitor::{Outcome, SweepOptions, SweepReport, SweptResource, sweep};
pub use logs::S3Logs;
