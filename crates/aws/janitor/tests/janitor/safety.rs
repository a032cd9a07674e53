//! What is never deleted, and what happens when AWS says no.

use careen_aws_janitor::Outcome;
use careen_aws_sdk::AwsOptions;
use careen_aws_sdk::sdk::ec2::types::{AttributeBooleanValue, IamInstanceProfileSpecification};
use careen_core::FailureKind;
use serde_json::json;

use super::{IMAGE, create_role, create_volume, create_vpc, delete, make, reason, try_sweep, with};
use crate::rig::{Account, no_limits};

#[tokio::test]
async fn deleting_needs_the_caller_s_own_account() {
    let account = Account::new();
    assert!(try_sweep(&account.aws(), "--all --delete").await.is_err_and(|why| why.to_string().contains("--account")));
    let refusal = try_sweep(&account.aws(), "--all --delete --account 000000000000").await.err().unwrap();
    assert_eq!(refusal.kind, FailureKind::BadInput);
    assert_eq!(account.take_calls().iter().map(|call| &call.name).collect::<Vec<_>>(), ["sts:GetCallerIdentity"]);
}

#[tokio::test]
async fn the_janitor_spares_defaults_and_what_it_needs_itself() {
    let account = Account::new();
    let (aws, bucket) = (account.aws(), format!("state-{}", account.id));
    let role_arn = Some(create_role(&aws, "janitor").await);
    create_role(&aws, "other").await;
    make!(aws.iam().create_service_linked_role().aws_service_name("autoscaling.amazonaws.com"));
    make!(aws.s3().create_bucket().bucket(&bucket));
    let as_role = account.aws_with(&AwsOptions { role_arn, limits: no_limits().parse().ok() });
    let flags =
        format!("--all --delete --account {} --enable-s3-buckets-clean --path s3://{bucket}/a/state.json", account.id);
    let report = try_sweep(&as_role, &flags).await.unwrap();
    report.verdict().unwrap();
    let gone: Vec<_> = report.resources.iter().filter(|row| row.outcome != Outcome::Kept).map(|row| &row.id).collect();
    assert_eq!(gone, ["other"]);
    assert_eq!(
        [reason(&report, "janitor"), reason(&report, &bucket)],
        ["the janitor runs as it", "it holds the janitor's state"]
    );
    let reasons: Vec<_> = report.resources.iter().map(|row| (row.kind, row.reason.as_str())).collect();
    assert!(
        reasons.contains(&("role", "it is service-linked")) && reasons.contains(&("vpc", "AWS's default")),
        "{reasons:?}"
    );
}

#[tokio::test]
async fn every_region_is_swept_and_one_that_is_left_out_still_keeps_its_roles() {
    let account = Account::new();
    account.note("regions", json!(["eu-west-1", "us-east-1"]));
    let (aws, abroad) = (account.aws(), account.aws().in_region("eu-west-1"));
    create_role(&aws, "node").await;
    make!(aws.iam().create_instance_profile().instance_profile_name("node"));
    make!(aws.iam().add_role_to_instance_profile().instance_profile_name("node").role_name("node"));
    let profile = IamInstanceProfileSpecification::builder().name("node").build();
    make!(abroad.ec2().run_instances().image_id(IMAGE).min_count(1).max_count(1).iam_instance_profile(profile));
    let volume = create_volume(&aws).await;

    assert_eq!(
        with(&delete(&account, "--all --region us-east-1").await, Outcome::Deleted),
        [format!("volume {volume}")]
    );
    let deleted = with(&delete(&account, "--all").await, Outcome::Deleted);
    assert!(deleted[0].starts_with("instance ") && deleted.contains(&"role node".into()), "{deleted:?}");
    assert!(
        try_sweep(&aws, "--region mars-1").await.is_err_and(|why| why.hint.unwrap().contains("eu-west-1, us-east-1"))
    );
}

#[tokio::test]
async fn a_region_that_the_organisation_closes_is_an_error_only_if_it_is_named_or_all_are() {
    let account = Account::new();
    account.note("regions", json!(["eu-west-1", "us-east-1"]));
    account.note("denied_regions", json!(["eu-west-1"]));
    create_role(&account.aws(), "leaked").await;
    assert!(delete(&account, "--all --region eu-west-1,us-east-1").await.verdict().is_err());
    let report = delete(&account, "--all").await;
    assert_eq!((report.verdict(), with(&report, Outcome::Deleted)), (Ok(()), vec!["role leaked".into()]));
    account.fail("ec2:DescribeVpcs", 403, "UnauthorizedOperation");
    assert!(delete(&account, "--all").await.verdict().is_err());
}

#[tokio::test]
async fn what_cannot_go_is_reported_with_what_blocks_it() {
    let account = Account::new();
    let aws = account.aws();
    let vpc = create_vpc(&aws).await;
    let subnet =
        make!(aws.ec2().create_subnet().vpc_id(&vpc).cidr_block("10.0.0.0/24")).subnet.unwrap().subnet_id.unwrap();
    let launch = aws.ec2().run_instances().image_id(IMAGE).min_count(1).max_count(1).subnet_id(&subnet);
    let instance = make!(launch).instances()[0].instance_id().unwrap().to_owned();
    let volume = create_volume(&aws).await;
    account.fail("ec2:TerminateInstances", 403, "UnauthorizedOperation");
    account.fail_times(2, "ec2:DeleteVolume", 400, "VolumeInUse");

    let report = delete(&account, "--all").await;
    assert_eq!(with(&report, Outcome::Deleted), [format!("volume {volume}")]);
    assert_eq!(reason(&report, &subnet), format!("it waits for instance {instance}"));
    let cause = format!("could not delete instance {instance}: ec2:TerminateInstances failed: UnauthorizedOperation");
    assert!(report.verdict().unwrap_err().chain[1].starts_with(&cause), "{:?}", report.verdict());

    let lock = AttributeBooleanValue::builder().value(true).build();
    make!(aws.ec2().modify_instance_attribute().instance_id(&instance).disable_api_termination(lock));
    let report = delete(&account, "--all").await;
    assert_eq!((reason(&report, &instance), report.verdict()), ("it has termination protection", Ok(())));
}
