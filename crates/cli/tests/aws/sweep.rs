//! `careen aws sweep`.

use std::process::Command;

use careen_aws_sdk::AwsResult;
use serde_json::Value;

use crate::rig;

/// The exit code, standard output and standard error.
fn sweep(account: &rig::Account, flags: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_careen"));
    command.args(["aws", "sweep", "--aws-api-throttle", &rig::no_limits()]).args(flags);
    let output = account.configure(&mut command).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().replace(&account.id, "[ACCOUNT]");
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[tokio::test]
async fn a_sweep_prints_a_table_or_json_and_its_exit_code_tells_of_a_failed_listing() {
    let account = rig::Account::new();
    for (name, key) in [("leaked", "Name"), ("precious", "keep")] {
        let tag = careen_aws_sdk::sdk::iam::types::Tag::builder().key(key).value("from CI").build().unwrap();
        let role = account.aws().iam().create_role().role_name(name).assume_role_policy_document("{}");
        role.tags(tag).send().await.aws().unwrap();
    }
    let (code, table, said) = sweep(&account, &["--all", "--exclude-tags", "keep"]);
    insta::assert_snapshot!(format!("{code}\n{table}{said}"));

    account.fail("sqs:ListQueues", 403, "AccessDenied");
    let (code, json, said) =
        sweep(&account, &["--all", "--exclude-tags=keep", "--delete", "--account", &account.id, "-o", "json"]);
    let report: Value = serde_json::from_str(&json).unwrap();
    let leaked = report["resources"].as_array().unwrap().iter().find(|row| row["id"] == "leaked").unwrap();
    assert_eq!((code, &leaked["outcome"], &leaked["type"]), (1, &"deleted".into(), &"role".into()));
    assert!(
        said.contains("could not list each queue in us-east-1") && said.contains("hint: allow sqs:ListQueues"),
        "{said}"
    );

    for flags in [
        &["--delete"][..],
        &["--include-tags="],
        &["--ttl", "2 days"],
        &["--aws-api-throttle=EC3:.=1:1"],
        &["--path=s3://"],
    ] {
        assert_eq!(sweep(&account, flags).0, 2, "{flags:?}");
    }
}

#[test]
#[ignore = "slow"]
fn the_last_release_s_state_is_read() {
    let (account, state) = (rig::Account::new(), tempfile::NamedTempFile::new().unwrap());
    let vpc = account.call("ec2:CreateVpc", serde_json::json!({"CidrBlock": "10.0.0.0/16"}))["Vpc"]["VpcId"].take();
    let flags = ["--path", state.path().to_str().unwrap(), "--delete", "--account", &account.id, "-o", "json"];
    let mut old = Command::new(crate::support::installed("CAREEN_TEST_TOOLS").join("last-release/careen"));
    crate::support::succeeds(account.configure(old.args(["aws", "sweep"]).args(flags)), b"");
    let marks: Value = serde_json::from_slice(&std::fs::read(&state).unwrap()).unwrap();
    let mark = &marks[format!("careen:{}/us-east-1/vpc/{}", account.id, vpc.as_str().unwrap())];
    let report: Value = serde_json::from_str(&sweep(&account, &flags).1).unwrap();
    let row = report["resources"].as_array().unwrap().iter().find(|row| row["id"] == vpc).unwrap();
    assert!(mark.is_string() && row["firstSeen"] == *mark, "{row} {marks}");
}
