use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_sts::error::DisplayErrorContext;
use aws_smithy_async::time::StaticTimeSource;
use aws_smithy_types::DateTime;
use careen_aws_client::CredentialCache;
use futures::future::join_all;

use crate::support::{Network, VPCS, gaps, sleep};

const DENIED: &str = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>no</Message></Error></ErrorResponse>";
const ROLE: &str = "arn:aws:iam::123456789012:role/worker";

fn granted(key: &str, expiry: SystemTime) -> String {
    format!(
        "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>{key}</AccessKeyId>\
         <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>{}</Expiration>\
         </Credentials></AssumeRoleResult></AssumeRoleResponse>",
        DateTime::from(expiry)
    )
}

fn for_an_hour(key: &str) -> String {
    granted(key, SystemTime::now() + Duration::from_secs(3600))
}

fn cache(sts: &Network) -> CredentialCache {
    let config = sts.config().into_builder().retry_config(RetryConfig::standard());
    let config = config.stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    let client = aws_sdk_sts::Client::new(&config.build());
    CredentialCache::assume_role(client.assume_role().role_arn(ROLE).role_session_name("test"))
}

async fn key(cache: &CredentialCache) -> Result<String, String> {
    let credentials = cache.provide_credentials().await;
    credentials.map(|keys| keys.access_key_id().into()).map_err(|error| DisplayErrorContext(error).to_string())
}

#[tokio::test(start_paused = true)]
async fn one_call_serves_all_and_outlives_callers_that_give_up() {
    let sts = Network::answering(200, &for_an_hour("FIRST"));
    sts.set_latency(2.0);
    let cache = cache(&sts);
    tokio::time::timeout(Duration::from_secs(1), key(&cache)).await.unwrap_err();
    let keys = join_all((0..1000).map(|_| key(&cache))).await;
    assert!(keys.iter().all(|key| key.as_deref() == Ok("FIRST")));
    assert_eq!(sts.take_times().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_is_early_and_makes_nobody_wait() {
    let sts = Network::answering(200, &for_an_hour("FIRST"));
    let cache = cache(&sts);
    key(&cache).await.unwrap();
    sts.answer(200, &for_an_hour("SECOND"));
    sts.set_latency(3.0);
    for (pause, expected, calls) in [(1700.0, "FIRST", 1), (200.0, "FIRST", 0), (1.0, "FIRST", 1), (3.0, "SECOND", 0)] {
        sleep(pause).await;
        assert_eq!((key(&cache).await.unwrap().as_str(), sts.take_times().len()), (expected, calls));
    }
}

#[tokio::test(start_paused = true)]
async fn the_sdks_own_cache_does_not_hide_the_refresh() {
    let (sts, network) = (Network::answering(200, &for_an_hour("FIRST")), Network::answering(200, VPCS));
    let config = aws_sdk_ec2::config::Builder::from(&network.config()).credentials_provider(cache(&sts));
    // The calendar cannot be paused, so the SDK is always shown the last seconds of a lease.
    let config = config.time_source(StaticTimeSource::new(SystemTime::now() + Duration::from_secs(59)));
    let ec2 = aws_sdk_ec2::Client::from_conf(config.build());
    for pause in [1900.0, 61.0, 0.0] {
        ec2.describe_vpcs().send().await.unwrap();
        sts.answer(200, &for_an_hour("SECOND"));
        sleep(pause).await;
    }
    let is_second = network.take_requests().into_iter().map(|(_, signature)| signature.contains("=SECOND/"));
    assert_eq!(Vec::from_iter(is_second), [false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn old_credentials_serve_until_they_expire_and_no_longer() {
    let sts = Network::answering(200, &for_an_hour("FIRST"));
    let cache = cache(&sts);
    key(&cache).await.unwrap();
    sts.answer(403, DENIED);
    sleep(3400.0).await;
    for _ in 0..180 {
        assert_eq!(key(&cache).await.unwrap(), "FIRST");
        sleep(1.0).await;
    }
    assert!((8..=12).contains(&sts.take_times().len()));
    sleep(21.0).await;
    let error = key(&cache).await.unwrap_err();
    assert!(error.contains(&format!("could not assume the role {ROLE}: AccessDenied: no")), "{error}");
}

#[tokio::test(start_paused = true)]
async fn failures_are_kept_from_a_second_upward_until_a_success() {
    // The SDK would retry this one at once.
    let sts = Network::answering(500, "");
    let cache = cache(&sts);
    for _ in 0..3000 {
        key(&cache).await.unwrap_err();
        sleep(0.05).await;
    }
    let pauses = gaps(&sts.take_times());
    assert!(pauses.len() >= 7, "{pauses:?}");
    for (pause, least) in pauses.iter().zip([1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0]) {
        assert!((least..least * 1.25 + 0.1).contains(pause), "{pauses:?}");
    }

    sts.answer(200, &for_an_hour("FIRST"));
    sleep(38.0).await;
    key(&cache).await.unwrap();
    sts.answer(403, DENIED);
    for pause in [3601.0, 1.3] {
        sleep(pause).await;
        key(&cache).await.unwrap_err();
    }
    assert_eq!(sts.take_times().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_hangs_fails() {
    let sts = Network::answering(200, &for_an_hour("FIRST"));
    sts.set_latency(1000.0);
    let error = key(&cache(&sts)).await.unwrap_err();
    assert!(error.contains("timed out after 30 seconds"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_is_far_ahead_causes_no_flood() {
    let sts = Network::answering(200, &granted("FIRST", SystemTime::now() - Duration::from_secs(3600)));
    let cache = cache(&sts);
    for _ in 0..100 {
        key(&cache).await.unwrap();
        sleep(0.05).await;
    }
    assert!(sts.take_times().len() <= 6);
}
