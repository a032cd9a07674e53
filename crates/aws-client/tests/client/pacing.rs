use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_ec2::Client;
use aws_sdk_ec2::error::DisplayErrorContext;
use careen_aws_client::Pacer;
use futures::future::join_all;
use prometheus_client::registry::Registry;

use crate::support::{Network, VPCS, assert_times, ec2, gaps, sleep};

const THROTTLE: &str = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>";

/// Makes the calls all at once, and gives the errors.
async fn describe(client: &Client, calls: usize) -> Vec<String> {
    let results = join_all((0..calls).map(|_| client.describe_vpcs().send())).await;
    results.into_iter().filter_map(Result::err).map(|error| DisplayErrorContext(error).to_string()).collect()
}

async fn be_throttled(network: &Network, client: &Client) {
    network.answer(503, THROTTLE);
    client.describe_subnets().send().await.unwrap_err();
    network.answer(200, VPCS);
    network.take_times();
}

fn metrics(pacer: &Pacer) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    pacer.register_metrics(&mut registry);
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    text
}

#[tokio::test(start_paused = true)]
async fn clients_share_a_burst_and_then_a_rate_and_idling_earns_only_the_burst() {
    let network = Network::answering(200, VPCS);
    let (config, pacer) = (network.config(), network.pacer("EC2:^Describe=2:3"));
    let (first, second) = (ec2(&config, &pacer), ec2(&config, &pacer));
    assert_eq!(tokio::join!(describe(&first, 3), describe(&second, 3)), (vec![], vec![]));
    assert_times(&network.take_times(), &[0.0, 0.0, 0.0, 0.5, 1.0, 1.5]);
    sleep(98.5).await;
    describe(&first, 4).await;
    assert_times(&network.take_times(), &[100.0, 100.0, 100.0, 100.5]);
}

#[tokio::test(start_paused = true)]
async fn by_default_each_ec2_operation_and_each_region_has_its_own_bucket() {
    let network = Network::answering(200, VPCS);
    let pacer = network.pacer("");
    let (here, there) = (ec2(&network.config(), &pacer), ec2(&network.config(), &pacer));
    let _ = tokio::join!(describe(&here, 51), describe(&there, 50), here.describe_subnets().send());
    assert_times(&network.take_times(), &[vec![0.0; 101], vec![0.1]].concat());
}

#[tokio::test(start_paused = true)]
async fn every_matching_rule_holds_and_a_slow_one_blocks_no_other_operation() {
    let network = Network::answering(200, VPCS);
    let client = ec2(&network.config(), &network.pacer("EC2:Describe=1:1,EC2:Vpcs=0.1:1"));
    let _ = tokio::join!(describe(&client, 2), client.describe_subnets().send());
    assert_times(&network.take_times(), &[0.0, 1.0, 10.0]);
}

#[tokio::test(start_paused = true)]
async fn retries_take_tokens() {
    let network = Network::answering(500, "");
    let retries = RetryConfig::standard().with_max_attempts(3).with_max_backoff(Duration::from_millis(1));
    let config = network.config().into_builder().retry_config(retries).build();
    describe(&ec2(&config, &network.pacer("EC2:=0.5:1")), 1).await;
    assert_times(&network.take_times(), &[0.0, 2.0, 4.0]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_takes_no_token() {
    let network = Network::answering(200, VPCS);
    let pacer = network.pacer("EC2:=0.1:1");
    let client = ec2(&network.config(), &pacer);
    tokio::time::timeout(Duration::from_secs(1), describe(&client, 20)).await.unwrap_err();
    describe(&client, 1).await;
    assert_times(&network.take_times(), &[0.0, 10.0]);
    assert!(metrics(&pacer).lines().any(|line| line.starts_with("aws_api_waiting{") && line.ends_with("} 0")));
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_before_the_attempt_timeout_and_before_the_signature_expires() {
    for (attempt_timeout, longest_wait) in [(Some(10), 5), (Some(1000), 120), (None, 120)] {
        let network = Network::answering(200, VPCS);
        let mut timeouts = TimeoutConfig::builder();
        timeouts.set_operation_attempt_timeout(attempt_timeout.map(Duration::from_secs));
        let config = network.config().into_builder().timeout_config(timeouts.build()).build();
        let start = tokio::time::Instant::now();
        let errors = describe(&ec2(&config, &network.pacer("EC2:=1e-300:1")), 2).await;
        assert_eq!((start.elapsed().as_secs(), network.take_times().len()), (longest_wait, 1));
        assert!(errors[0].contains(&format!("gave EC2 DescribeVpcs no turn within {longest_wait}s")), "{errors:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_ran_out_is_retried() {
    let network = Network::answering(200, VPCS);
    let config = network.config().into_builder().retry_config(RetryConfig::standard()).build();
    assert_eq!(describe(&ec2(&config, &network.pacer("EC2:=0.005:1")), 2).await, [""; 0]);
    assert_times(&network.take_times(), &[0.0, 200.0]);
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_is_not_taken_for_a_stalled_upload() {
    let network = Network::answering(200, VPCS);
    let protection = StalledStreamProtectionConfig::enabled().grace_period(Duration::from_secs(5)).build();
    let config = network.config().into_builder().stalled_stream_protection(protection).build();
    let client = ec2(&config, &network.pacer("EC2:=0.02:1"));
    assert_eq!(describe(&client, 2).await, [""; 0]);

    // This network reads no body, so a slow answer is a real stall.
    sleep(50.0).await;
    network.set_latency(50.0);
    assert!(describe(&client, 1).await[0].contains("throughput"));
}

#[tokio::test(start_paused = true)]
async fn a_throttle_slows_other_clients_and_operations_with_jitter_and_the_rate_recovers() {
    let network = Network::answering(200, VPCS);
    let (config, pacer) = (network.config(), network.pacer(""));
    be_throttled(&network, &ec2(&config, &pacer)).await;

    let other = ec2(&config, &pacer);
    describe(&other, 15).await;
    let slowed = gaps(&network.take_times());
    assert!(slowed.iter().all(|gap| (0.135..0.175).contains(gap)), "{slowed:?}");
    assert!(slowed.windows(2).any(|pair| pair[1] > pair[0] + 0.005), "no jitter in {slowed:?}");

    sleep(13.0).await;
    describe(&other, 5).await;
    let halfway = gaps(&network.take_times());
    assert!(halfway.iter().all(|gap| (0.11..0.145).contains(gap)), "{halfway:?}");

    sleep(25.0).await;
    describe(&other, 52).await;
    assert_times(&gaps(&network.take_times()), &[vec![0.0; 49], vec![0.1; 2]].concat());
}

#[tokio::test(start_paused = true)]
async fn throttles_add_up_over_time_but_not_within_one_wave_and_never_stop_all_calls() {
    let network = Network::answering(503, THROTTLE);
    let client = ec2(&network.config(), &network.pacer(""));
    network.set_latency(0.05);
    describe(&client, 40).await;
    network.take_times();
    describe(&client, 3).await;
    assert!(gaps(&network.take_times()).iter().all(|gap| (0.135..0.175).contains(gap)));

    describe(&client, 60).await;
    let last = gaps(&network.take_times()).pop().unwrap();
    assert!((1.0..2.5).contains(&last), "{last}");
}

#[tokio::test(start_paused = true)]
async fn another_error_slows_nobody_and_a_throttle_slows_other_regions_a_little() {
    let network = Network::answering(503, &THROTTLE.replace("RequestLimitExceeded", "Unavailable"));
    let pacer = network.pacer("");
    let client = ec2(&network.config(), &pacer);
    describe(&client, 1).await;
    describe(&client, 4).await;
    assert_times(&network.take_times(), &[0.0; 5]);
    be_throttled(&network, &ec2(&network.config(), &pacer)).await;
    describe(&client, 5).await;
    let slowed = gaps(&network.take_times());
    assert!(slowed.iter().all(|gap| (0.105..0.135).contains(gap)), "{slowed:?}");
}

#[tokio::test(start_paused = true)]
async fn metrics_count_calls_throttles_and_waiting() {
    let network = Network::answering(200, VPCS);
    let (config, pacer) = (network.config(), network.pacer("EC2:Vpcs=0.01:1"));
    let client = ec2(&config, &pacer);
    let (_, during) = tokio::join!(describe(&client, 3), async {
        sleep(1.0).await;
        metrics(&pacer)
    });
    be_throttled(&network, &client).await;
    let after = metrics(&pacer);
    let value = |text: &str, name: &str, operation: &str| -> f64 {
        let region = config.region().unwrap();
        let series = format!("aws_api_{name}{{service=\"EC2\",operation=\"{operation}\",region=\"{region}\"}} ");
        text.lines().find_map(|line| line.strip_prefix(&series)).expect(text).parse().unwrap()
    };
    assert_eq!(value(&during, "waiting", "DescribeVpcs"), 2.0);
    let names = ["calls_total", "throttles_total", "wait_timeouts_total", "wait_seconds_sum", "waiting"];
    assert_times(&names.map(|name| value(&after, name, "DescribeVpcs")), &[2.0, 0.0, 1.0, 220.0, 0.0]);
    assert_times(&names.map(|name| value(&after, name, "DescribeSubnets")), &[1.0, 1.0, 0.0, 0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn half_an_installation_sends_nothing() {
    let network = Network::answering(200, VPCS);
    let (config, pacer) = (aws_sdk_ec2::config::Builder::from(&network.config()), network.pacer(""));
    for half in [config.clone().http_client(pacer.clone()), config.interceptor(pacer)] {
        let errors = describe(&Client::from_conf(half.build()), 1).await;
        assert!(errors[0].contains("both the client's http_client and one of its interceptors"), "{errors:?}");
    }
    assert_eq!(network.take_times(), [0.0; 0]);
}
