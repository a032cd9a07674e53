//! Remembering when resources were first seen.

use std::collections::BTreeMap;
use std::path::Path;

use careen_aws_janitor::Outcome;
use jiff::{SignedDuration, Timestamp};

use super::{create_vpc, delete, make, reason, try_sweep, with};
use crate::rig::Account;

fn read(state: &Path) -> BTreeMap<String, Timestamp> {
    serde_json::from_slice(&std::fs::read(state).unwrap()).unwrap()
}

pub(super) fn pass_two_days(state: &Path) {
    let earlier: BTreeMap<_, _> =
        read(state).into_iter().map(|(key, time)| (key, time - SignedDuration::from_hours(48))).collect();
    std::fs::write(state, serde_json::to_vec(&earlier).unwrap()).unwrap();
}

#[tokio::test]
async fn a_failed_listing_deletes_and_forgets_nothing_and_other_kinds_are_swept() {
    let (account, folder) = (Account::new(), tempfile::tempdir().unwrap());
    let (aws, state) = (account.aws(), folder.path().join("new/state.json"));
    let flags = format!("--path {}", state.display());
    let vpc = create_vpc(&aws).await;
    try_sweep(&aws, &flags).await.unwrap();
    assert!(!folder.path().join("new").exists(), "a dry run wrote");
    assert_eq!(reason(&delete(&account, &flags).await, &vpc), "it is seen for the first time");
    pass_two_days(&state);
    let marks = read(&state);

    super::create_role(&aws, "old").await;
    account.fail("ec2:DescribeVpcs", 403, "UnauthorizedOperation");
    let report = delete(&account, &flags).await;
    assert_eq!((with(&report, Outcome::Deleted), read(&state)), (vec!["role old".into()], marks));
    let failure = report.verdict().unwrap_err();
    assert!(failure.chain[1].starts_with("could not list each vpc in us-east-1"), "{failure}");
    assert!(failure.hint.unwrap().contains("ec2:DescribeVpcs"));

    account.heal();
    assert_eq!(with(&delete(&account, &flags).await, Outcome::Deleted), [format!("vpc {vpc}")]);
    delete(&account, &flags).await;
    assert_eq!(read(&state).into_keys().collect::<Vec<_>>(), ["careen:format/1"]);
}

#[tokio::test]
async fn boskos_state_in_s3_is_read_and_a_concurrent_write_is_not_lost() {
    let account = Account::new();
    let (aws, bucket) = (account.aws(), format!("boskos-{}", account.id));
    let (old, new) = (create_vpc(&aws).await, create_vpc(&aws).await);
    super::create_role(&aws, "young").await;
    let theirs = serde_json::json!({
        format!("arn:aws:ec2:us-east-1:{}:vpc/{old}", account.id): "2024-03-01T10:00:00.123456789+01:00",
        format!("AROA::arn:aws:iam::{}:role/young", account.id): "2020-01-01T00:00:00Z",
    });
    make!(aws.s3().create_bucket().bucket(&bucket));
    make!(aws.s3().put_object().bucket(&bucket).key("objs.json").body(theirs.to_string().into_bytes().into()));
    account.note("rival_writes", r#"{"rival": "2025-01-01T00:00:00Z"}"#.into());

    let report = delete(&account, &format!("--path s3://{bucket}/objs.json")).await;
    report.verdict().unwrap();
    assert_eq!(with(&report, Outcome::Deleted), [format!("vpc {old}")]);
    let saved = make!(aws.s3().get_object().bucket(&bucket).key("objs.json")).body.collect().await.unwrap().to_vec();
    let saved: BTreeMap<String, Timestamp> = serde_json::from_slice(&saved).unwrap();
    assert!(
        saved.contains_key("rival") && saved.contains_key(&format!("careen:{}/us-east-1/vpc/{new}", account.id)),
        "{saved:?}"
    );
}

#[tokio::test]
async fn state_that_cannot_be_read_stops_the_sweep_and_is_left_as_it_is() {
    let (account, folder) = (Account::new(), tempfile::tempdir().unwrap());
    let state = folder.path().join("state.json");
    for (text, cause) in
        [("{\"cut", "not a JSON object"), (r#"{"careen:format/2": "2030-01-01T00:00:00Z"}"#, "has format 2")]
    {
        std::fs::write(&state, text).unwrap();
        let flags = format!("--all --delete --account {} --path {}", account.id, state.display());
        assert!(try_sweep(&account.aws(), &flags).await.is_err_and(|why| why.to_string().contains(cause)), "{text}");
        assert_eq!(std::fs::read_to_string(&state).unwrap(), text);
    }
}
