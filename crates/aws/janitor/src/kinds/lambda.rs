//! Lambda functions. They are read only for the roles that they keep, and go only with their stacks.

use std::collections::BTreeMap;

use aws_sdk_lambda::types::FunctionVersion;

use super::{Answer, Kind, Listed, Query, Role, all};
use crate::options::Selection;
use crate::resource::{Resource, Text};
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
        let mut roles = BTreeMap::<_, Vec<_>>::new();
        for version in all!(query.aws.lambda().list_functions().function_version(FunctionVersion::All))? {
            roles.entry(version.function_name().text().to_owned()).or_default().push(version.role);
        }
        Ok(roles.into_iter().map(|(name, roles)| Resource::new(name).uses::<Role>(roles)).collect())
    }

    async fn delete(_: &Aws, _: &Resource) -> Answer<()> {
        unreachable!("a function is never due")
    }
}
