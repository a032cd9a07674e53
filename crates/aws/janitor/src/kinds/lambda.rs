//! Lambda functions. They are read only for the roles that they keep, and go only with their stacks.

use aws_sdk_lambda::types::FunctionVersion;
use itertools::Itertools;

use super::{Answer, Kind, Listed, Query, Role, all};
use crate::options::Selection;
use crate::resource::Resource;
use careen_aws_sdk::Aws;

pub(super) struct Function;

impl Kind for Function {
    const NAME: &str = "lambda-function";
    const IN_STACKS: &str = "AWS::Lambda::Function";
    const KEEPS: &[&str] = &[Role::NAME];

    fn missing_flag(_: &Selection) -> Option<&'static str> {
        Some("another tool")
    }

    /// A published version keeps the role that it was published with.
    async fn list(query: &Query<'_>) -> Listed {
        let versions = all!(query.aws.lambda().list_functions().function_version(FunctionVersion::All))?;
        let roles = versions.iter().map(|it| (it.function_name(), it.role())).into_group_map();
        Ok(roles.into_iter().map(|(name, roles)| Resource::new(name).uses::<Role>(roles)).collect())
    }

    async fn delete(_: &Aws, _: &Resource) -> Answer<()> {
        unreachable!("a function is never due")
    }
}
