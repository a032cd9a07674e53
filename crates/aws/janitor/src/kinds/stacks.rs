//! CloudFormation stacks. What a stack made goes with the stack, and never before it.

use aws_sdk_cloudformation::types::{ResourceStatus, StackStatus};

use super::iam::{IdentityProvider, Profile, Role};
use super::{ALL, Answer, Kind, Listed, Query, all, call, describe_each};
use crate::resource::{Relation, Resource, tags};
use careen_aws_sdk::Aws;

pub(crate) struct Stack;

impl Stack {
    /// CloudFormation puts this on what it makes, except in IAM.
    pub(crate) const TAG: &str = "aws:cloudformation:stack-id";
}

impl Kind for Stack {
    const NAME: &str = "stack";
    const IN_STACKS: &str = "AWS::CloudFormation::Stack";
    const KEEPS: &[&str] = &[Role::NAME, Profile::NAME, IdentityProvider::NAME];
    const IS_SLOW: bool = true;

    async fn list(query: &Query<'_>) -> Listed {
        let client = query.aws.cloudformation();
        let stacks = all!(client.describe_stacks().set_stack_name(query.id()))?;
        let present = stacks.into_iter().filter(|stack| stack.stack_status() != Some(&StackStatus::DeleteComplete));
        describe_each(present, async |stack| {
            let mut resource = Resource::new(stack.stack_id())
                .alias(stack.stack_name())
                .created(stack.creation_time())
                .tags(tags!(stack.tags()))
                .uses::<Role>([stack.role_arn()])
                .part_of::<Self>([stack.parent_id()])
                .exempt_if(stack.enable_termination_protection() == Some(true), "it has termination protection")
                .going_if(stack.stack_status() == Some(&StackStatus::DeleteInProgress));
            if stack.stack_status() == Some(&StackStatus::DeleteFailed) {
                resource.trouble = Some(stack.stack_status_reason().unwrap_or("DELETE_FAILED").to_owned());
            }
            for part in all!(client.list_stack_resources().stack_name(&resource.id))? {
                let kind = ALL.iter().find(|kind| Some(kind.in_stacks) == part.resource_type());
                if let Some(kind) = kind.filter(|_| part.resource_status() != Some(&ResourceStatus::DeleteComplete)) {
                    resource = resource.link(Relation::Owns, kind.name, [part.physical_resource_id()]);
                }
            }
            Ok(resource)
        })
        .await
    }

    async fn delete(aws: &Aws, stack: &Resource) -> Answer<()> {
        call!(aws.cloudformation().delete_stack().stack_name(&stack.id)).map(drop)
    }
}
