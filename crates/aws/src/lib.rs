//! What careen does on AWS. Every client comes from [`Aws`], so that every call is paced.

mod clients;
mod error;
mod instances;
mod logs;

pub use clients::{Aws, AwsOptions, sdk};
pub use error::{AwsError, AwsResult};
pub use instances::Instances;
pub use logs::S3Logs;
