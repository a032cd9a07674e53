//! EC2 instances by id, in a number of calls that does not depend on how many ask.

use std::collections::HashMap;
use std::sync::Arc;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{Filter, Instance};
use careen_aws_client::Batcher;

use crate::calls::filter;
use crate::{Aws, AwsError, AwsResult};

pub const IDS_PER_FILTER: usize = 200;
pub const PAGE_SIZE: i32 = 1000;

/// The instances of one region. EC2 lists a terminated instance for about an hour, so callers check its state.
#[derive(Clone, Debug)]
pub struct Instances(Batcher<String, Arc<Instance>, AwsError>);

impl Instances {
    pub fn new(aws: &Aws) -> Self {
        let ec2 = aws.ec2();
        // As a filter, because one dead id among `InstanceIds` fails the whole call.
        Self(Batcher::new(IDS_PER_FILTER, move |ids| describe(ec2.clone(), vec![filter("instance-id", ids)])))
    }

    /// The instance as it is now.
    pub async fn get(&self, id: &str) -> Result<Option<Arc<Instance>>, AwsError> {
        self.0.get(id.to_owned()).await.map_err(Arc::unwrap_or_clone)
    }
}

pub async fn describe(ec2: Client, filters: Vec<Filter>) -> Result<HashMap<String, Arc<Instance>>, AwsError> {
    let request = ec2.describe_instances().set_filters(Some(filters).filter(|filters| !filters.is_empty()));
    let reservations = request.into_paginator().page_size(PAGE_SIZE).items().send().try_collect().await.aws()?;
    let instances = reservations.into_iter().flat_map(|reservation| reservation.instances.unwrap_or_default());
    Ok(instances.filter_map(|instance| Some((instance.instance_id.clone()?, Arc::new(instance)))).collect())
}
