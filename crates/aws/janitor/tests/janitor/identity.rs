//! A new resource with an old one's name.

use careen_aws_janitor::Outcome;
use careen_aws_sdk::Aws;
use careen_aws_sdk::sdk::route53::types::{Change, ChangeBatch, ResourceRecord, ResourceRecordSet};

use super::state::pass_two_days;
use super::{create_role, delete, make, reason, tag, with};
use crate::rig::Account;

pub(super) async fn create_zone(aws: &Aws) -> String {
    let zone =
        make!(aws.route53().create_hosted_zone().name("example.test").caller_reference("x")).hosted_zone.unwrap();
    zone.id().trim_start_matches("/hostedzone/").to_owned()
}

async fn change_record(aws: &Aws, action: &str, zone: &str, name: &str, value: &str) {
    let record = ResourceRecordSet::builder().name(format!("{name}.example.test.")).r#type("A".into()).ttl(60);
    let record = record.resource_records(ResourceRecord::builder().value(value).build().unwrap()).build().unwrap();
    let change = Change::builder().action(action.into()).resource_record_set(record).build().unwrap();
    let batch = ChangeBatch::builder().changes(change).build().unwrap();
    make!(aws.route53().change_resource_record_sets().hosted_zone_id(zone).change_batch(batch));
}

/// Moto refuses to `CREATE` what it has had before.
pub(super) async fn set_record(aws: &Aws, zone: &str, name: &str, value: &str) {
    change_record(aws, "UPSERT", zone, name, value).await;
}

#[tokio::test]
async fn what_is_recreated_before_each_of_ten_sweeps_stays_and_what_is_old_goes() {
    let (account, folder) = (Account::new(), tempfile::tempdir().unwrap());
    let (aws, state) = (account.aws(), folder.path().join("state.json"));
    let zone = create_zone(&aws).await;
    let allocate = async || make!(aws.ec2().allocate_address().domain("vpc".into()));
    let (leaked, live) = (allocate().await, allocate().await);
    tag(&aws, live.allocation_id().unwrap(), "keep").await;
    set_record(&aws, &zone, "leaked", leaked.public_ip().unwrap()).await;
    // The proxy makes it two days old.
    create_role(&aws, "old").await;

    let mut deleted = Vec::new();
    for _ in 0..10 {
        let moved = allocate().await;
        let records = [
            ("placeholder", "203.0.113.123"),
            ("live", live.public_ip().unwrap()),
            ("moved", moved.public_ip().unwrap()),
        ];
        create_role(&aws, "recreated").await;
        for (name, value) in records {
            set_record(&aws, &zone, name, value).await;
        }
        let report =
            delete(&account, &format!("--enable-dns-zone-clean --exclude-tags keep --path {}", state.display())).await;
        report.verdict().unwrap();
        deleted.extend(with(&report, Outcome::Deleted));
        assert!(reason(&report, "recreated").starts_with("created "));

        make!(aws.iam().delete_role().role_name("recreated"));
        for (name, value) in records {
            change_record(&aws, "DELETE", &zone, name, value).await;
        }
        make!(aws.ec2().release_address().set_allocation_id(moved.allocation_id));
        pass_two_days(&state);
    }
    let address = format!("elastic-ip {}", leaked.allocation_id().unwrap());
    assert_eq!(deleted, ["role old".into(), address, format!("dns-record {zone} A leaked.example.test.")]);
}

#[tokio::test]
async fn a_record_that_outlasts_its_target_goes() {
    let (account, folder) = (Account::new(), tempfile::tempdir().unwrap());
    let (aws, state) = (account.aws(), folder.path().join("state.json"));
    let (zone, address) = (create_zone(&aws).await, make!(aws.ec2().allocate_address().domain("vpc".into())));
    set_record(&aws, &zone, "api", address.public_ip().unwrap()).await;
    let flags = format!("--enable-dns-zone-clean --path {}", state.display());
    assert!(with(&delete(&account, &flags).await, Outcome::Deleted).is_empty());
    make!(aws.ec2().release_address().set_allocation_id(address.allocation_id));
    pass_two_days(&state);
    assert_eq!(
        with(&delete(&account, &flags).await, Outcome::Deleted),
        [format!("dns-record {zone} A api.example.test.")]
    );
}

#[tokio::test]
async fn a_role_that_is_recreated_during_a_sweep_stays() {
    let account = Account::new();
    create_role(&account.aws(), "racer").await;
    account.note("recreate_after_first_read", "racer".into());
    let report = delete(&account, "--all").await;
    assert_eq!(reason(&report, "racer"), "it has been replaced or restarted since it was listed");
    make!(account.aws().iam().get_role().role_name("racer"));
}

#[tokio::test]
async fn a_role_that_a_lambda_function_uses_stays() {
    let account = Account::new();
    let aws = account.aws();
    let trust = serde_json::json!({"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Principal": {"Service": "lambda.amazonaws.com"}, "Action": "sts:AssumeRole"},
    ]});
    let role = make!(aws.iam().create_role().role_name("weekly").assume_role_policy_document(trust.to_string()));
    let code = careen_aws_sdk::sdk::lambda::types::FunctionCode::builder().image_uri("example/report:1").build();
    let function = aws.lambda().create_function().function_name("report").package_type("Image".into()).code(code);
    make!(function.role(role.role.unwrap().arn));
    create_role(&aws, "idle").await;
    let report = delete(&account, "--all").await;
    report.verdict().unwrap();
    assert_eq!(with(&report, Outcome::Deleted), ["role idle"]);
    assert_eq!(reason(&report, "weekly"), "it stays with lambda-function report");
}
