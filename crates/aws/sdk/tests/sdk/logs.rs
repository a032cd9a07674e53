use std::process::Command;

use careen_aws_sdk::sdk::s3::types::CreateBucketConfiguration;
use careen_aws_sdk::{Aws, S3Folder};
use careen_core::FailureKind;

use crate::rig::Account;

/// Bucket names are shared by all accounts.
async fn bucket_in_europe(account: &Account) -> (Aws, String) {
    let (europe, bucket) = (account.aws().in_region("eu-west-1"), format!("logs-{}", account.id));
    let place = CreateBucketConfiguration::builder().location_constraint("eu-west-1".into()).build();
    europe.s3().create_bucket().bucket(&bucket).create_bucket_configuration(place).send().await.unwrap();
    account.take_calls();
    (europe, bucket)
}

async fn read(aws: &Aws, bucket: &str, key: &str) -> Vec<u8> {
    aws.s3().get_object().bucket(bucket).key(key).send().await.unwrap().body.collect().await.unwrap().to_vec()
}

#[tokio::test]
async fn logs_reach_a_bucket_in_another_region_intact() {
    let account = Account::new();
    let (europe, bucket) = bucket_in_europe(&account).await;
    let large: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    for (path, key, stored, content) in [
        ("", "a.log", "a.log", Vec::new()),
        ("/", "a.log", "a.log", b"replaced".to_vec()),
        ("/ci/runs", "one/dump.tar", "ci/runs/one/dump.tar", large),
        ("/ci/", "ü +%2F?#&.log", "ci/ü +%2F?#&.log", b"\r\n\0".to_vec()),
    ] {
        let place = format!("s3://{bucket}{path}");
        let logs = S3Folder::open_with(&account.aws_as(careen_aws_sdk::Component::TestLogs, Some(&place)), &place)
            .await
            .unwrap();
        assert_eq!(logs.put(key, content.clone()).await.unwrap(), format!("s3://{bucket}/{stored}"));
        assert!(read(&europe, &bucket, stored).await == content, "{stored}");
    }
    assert_eq!(europe.s3().list_objects_v2().bucket(&bucket).send().await.unwrap().key_count, Some(3));
}

#[tokio::test]
async fn a_put_outlasts_throttles_and_says_what_is_denied() {
    let account = Account::new();
    let (europe, bucket) = bucket_in_europe(&account).await;
    account.fail("s3:HeadBucket", 403, "AccessDenied");
    let logs = S3Folder::open_with(&europe, &format!("s3://{bucket}/ci")).await.unwrap();
    account.fail_times(2, "s3:PutObject", 503, "SlowDown");
    logs.put("a.log", b"kept".to_vec()).await.unwrap();
    assert_eq!(Vec::from_iter(account.take_calls().iter().map(|call| call.status)), [403, 503, 503, 200]);
    assert_eq!(read(&europe, &bucket, "ci/a.log").await, b"kept");

    account.fail("s3:PutObject", 403, "AccessDenied");
    let failure = logs.put("b.log", Vec::new()).await.unwrap_err();
    let step = format!("could not store s3://{bucket}/ci/b.log");
    assert_eq!(failure.chain[..3], [step.as_str(), "s3:PutObject failed", "AccessDenied"]);
    assert!(failure.hint.unwrap().starts_with("allow s3:PutObject"));
}

#[tokio::test]
async fn bad_locations_and_keys_are_refused_without_a_call() {
    let account = Account::new();
    let (europe, bucket) = bucket_in_europe(&account).await;
    for location in ["", "logs", "https://logs/a", "s3://", "s3:///a", "s3://a b/c", "s3://logs//a", "s3://logs/../a"] {
        let failure = S3Folder::open_with(&europe, location).await.unwrap_err();
        assert_eq!(failure.kind, FailureKind::BadInput);
        assert_eq!(failure.chain[0], format!("{location:?} is not an S3 location"));
    }
    let logs = S3Folder::open_with(&europe, &format!("s3://{bucket}/ci")).await.unwrap();
    for key in ["", "/a", "../a", "a/./b", "a/", &"a".repeat(1022)] {
        assert_eq!(logs.put(key, Vec::new()).await.unwrap_err().kind, FailureKind::BadInput, "{key}");
    }
    assert_eq!(account.take_calls().len(), 1);

    let failure = S3Folder::open_with(&europe, "s3://missing/ci").await.unwrap_err();
    assert_eq!(failure.to_string(), "could not open s3://missing/ci: the bucket missing does not exist");
}

/// It runs again as a child, because a process cannot safely change its own environment.
#[tokio::test]
async fn the_environment_gives_the_endpoint_and_the_credentials() {
    if let Ok(location) = std::env::var("CAREEN_TEST_S3_LOCATION") {
        let stored =
            async { S3Folder::open(&location, &Default::default()).await?.put("child.log", b"hello".to_vec()).await };
        return println!("{:?}", stored.await);
    }
    let account = Account::new();
    let (europe, bucket) = bucket_in_europe(&account).await;
    let run_without = |variables: &[&str]| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "--nocapture", "logs::the_environment_gives_the_endpoint_and_the_credentials"]);
        account.configure(&mut command).env("CAREEN_TEST_S3_LOCATION", format!("s3://{bucket}"));
        for variable in variables {
            command.env_remove(variable);
        }
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    };

    let output = run_without(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]);
    assert!(output.contains("s3:HeadBucket failed") && output.contains("give careen AWS credentials"), "{output}");
    assert_eq!(account.take_calls(), []);

    let output = run_without(&["AWS_REGION"]);
    assert!(output.contains(&format!("Ok(\"s3://{bucket}/child.log\")")), "{output}");
    assert_eq!(read(&europe, &bucket, "child.log").await, b"hello");
}
