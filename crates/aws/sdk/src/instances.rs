//! EC2 instances by id, in a number of calls that does not depend on how many ask.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ec2::Client;
use aws_sdk_ec2::types::{Filter, Instance};
use careen_aws_client::{Batcher, Listing};

use crate::calls::filter;
use crate::{Aws, AwsError, AwsResult};

pub const IDS_PER_FILTER: usize = 200;
pub const PAGE_SIZE: i32 = 1000;

/// The instances of one region. EC2 lists a terminated instance for about an hour, so callers check its state.
#[derive(Clone, Debug)]
pub struct Instances {
    listing: Listing<String, Arc<Instance>, AwsError>,
    batcher: Batcher<String, Arc<Instance>, AwsError>,
}

impl Instances {
    /// Lists the instances that match `scope` at most once an `interval`. The scope only keeps the listing small:
    /// an instance outside it is found too.
    pub fn new(aws: &Aws, scope: Vec<Filter>, interval: Duration) -> Self {
        let (lister, finder) = (aws.ec2(), aws.ec2());
        // As a filter, because one dead id among `InstanceIds` fails the whole call.
        let by_id = |ids: Vec<String>| vec![filter("instance-id", ids)];
        Self {
            listing: Listing::new(interval, move || describe(lister.clone(), scope.clone())),
            batcher: Batcher::new(IDS_PER_FILTER, move |ids| describe(finder.clone(), by_id(ids))),
        }
    }

    /// The instance as it was within the interval. `None` is never that old: EC2 said so after this was called.
    pub async fn get(&self, id: &str) -> Result<Option<Arc<Instance>>, AwsError> {
        match self.listing.get(id).await.map_err(Arc::unwrap_or_clone)? {
            Some(instance) => Ok(Some(instance)),
            None => self.get_fresh(id).await,
        }
    }

    /// The instance as it is now.
    pub async fn get_fresh(&self, id: &str) -> Result<Option<Arc<Instance>>, AwsError> {
        self.batcher.get(id.to_owned()).await.map_err(Arc::unwrap_or_clone)
    }
}

async fn describe(ec2: Client, filters: Vec<Filter>) -> Result<HashMap<String, Arc<Instance>>, AwsError> {
    let request = ec2.describe_instances().set_filters(Some(filters).filter(|filters| !filters.is_empty()));
    let reservations = request.into_paginator().page_size(PAGE_SIZE).items().send().try_collect().await.aws()?;
    let instances = reservations.into_iter().flat_map(|reservation| reservation.instances.unwrap_or_default());
    Ok(instances.filter_map(|instance| Some((instance.instance_id.clone()?, Arc::new(instance)))).collect())
}
