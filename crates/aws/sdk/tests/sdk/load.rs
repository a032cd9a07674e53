//! How many calls reach AWS when there are thousands of callers.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use careen_aws_client::Listing;
use careen_aws_sdk::instances::describe;
use careen_aws_sdk::{Aws, AwsOptions, AwsResult, Instances};
use careen_core::Failure;
use futures::TryFutureExt;
use futures::future::join_all;

use crate::loopback::{ec2_error, serve};
use crate::rig::config;

const FLEET: usize = 5000;

#[tokio::test]
async fn a_thousand_callers_with_a_broken_role_cause_at_most_one_sts_call_a_second() {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = calls.clone();
    let url = serve(move |_, form| {
        seen.lock().unwrap().push((Instant::now(), form.to_owned()));
        (403, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>no</Message></Error></ErrorResponse>".into())
    })
    .await;
    let options = AwsOptions { role_arn: Some("arn:aws:iam::123456789012:role/broken".into()), limits: None };
    let aws = Aws::from_config(&config(&url, "OWN"), &options);
    let clients = [aws.ec2(), aws.in_region("eu-west-1").ec2()];
    while calls.lock().unwrap().len() < 3 {
        for result in join_all((0..1000).map(|caller| clients[caller % 2].describe_vpcs().send())).await {
            assert_eq!(
                Failure::from(result.aws().unwrap_err()).to_string(),
                "ec2:DescribeVpcs failed: could not assume the role arn:aws:iam::123456789012:role/broken: \
                 AccessDenied: no"
            );
        }
    }
    let calls = calls.lock().unwrap();
    assert!(calls.iter().all(|(_, form)| form.starts_with("Action=AssumeRole&")));
    assert!(calls.windows(2).all(|pair| pair[1].0 - pair[0].0 >= Duration::from_secs(1)), "{calls:?}");
}

/// `DescribeInstances` for the instances `i-0` to `i-4999`, with EC2's limits on pages and filters.
fn describe_instances(form: &str) -> (u16, String) {
    let values = |prefix: &'static str| {
        form.split('&').filter(move |pair| pair.starts_with(prefix)).map(|pair| pair.split_once('=').unwrap().1)
    };
    let number = |name| values(name).next().map(|value| value.parse::<usize>().unwrap());
    let (start, size) = (number("NextToken").unwrap_or(0), number("MaxResults").unwrap_or(1000));
    let mut found: Vec<usize> = values("Filter.1.Value.").map(|id| id[2..].parse().unwrap()).collect();
    if found.len() > 200 || size > 1000 || values("InstanceId").next().is_some() {
        return ec2_error(400, "InvalidParameterValue");
    }
    let mut token = String::new();
    if found.is_empty() {
        found.extend(start..start + size);
        if start + size < FLEET {
            token = format!("<nextToken>{}</nextToken>", start + size);
        }
    }
    found.retain(|&number| number < FLEET);
    let items =
        String::from_iter(found.iter().map(|number| format!("<item><instanceId>i-{number}</instanceId></item>")));
    let reservations = format!("<reservationSet><item><instancesSet>{items}</instancesSet></item></reservationSet>");
    (200, format!("<DescribeInstancesResponse>{reservations}{token}</DescribeInstancesResponse>"))
}

#[tokio::test]
async fn five_thousand_instance_lookups_cause_at_most_thirty_calls() {
    let calls = Arc::new(Mutex::new(0));
    let count = calls.clone();
    let url = serve(move |_, form| {
        *count.lock().unwrap() += 1;
        describe_instances(form)
    })
    .await;
    let take_calls = || std::mem::take(&mut *calls.lock().unwrap());
    let aws = Aws::from_config(&config(&url, "OWN"), &AwsOptions::default());
    let new = || {
        let ec2 = aws.ec2();
        Listing::new(Duration::from_secs(600), move || describe(ec2.clone(), Vec::new()))
    };
    let exists = |number: usize| (number < FLEET).then(|| format!("i-{number}"));

    // One after another, as a controller's loop asks.
    let instances = new();
    for number in 0..FLEET {
        assert_eq!(instances.get(&format!("i-{number}")).await.unwrap().unwrap().instance_id, exists(number));
    }
    assert_eq!(take_calls(), 5);

    // All at once, and 100 of them are gone.
    let ids: Vec<_> = (100..FLEET + 100).map(|number| format!("i-{number}")).collect();
    let (listing, instances) = (new(), Instances::new(&aws));
    let listed = join_all(ids.iter().map(|id| listing.get(id).map_err(Arc::unwrap_or_clone))).await;
    let calls_with_listing = take_calls();
    let fresh = join_all(ids.iter().map(|id| instances.get(id))).await;
    for (answers, calls) in [(listed, calls_with_listing), (fresh, take_calls())] {
        assert!(calls <= 30, "{calls} calls");
        for (answer, number) in answers.into_iter().zip(100..) {
            assert_eq!(answer.unwrap().and_then(|instance| instance.instance_id.clone()), exists(number));
        }
    }
}
