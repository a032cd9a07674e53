//! `careen aws sweep`.

use std::process::Command;

use careen_aws::AwsResult;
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
        let tag = careen_aws::sdk::iam::types::Tag::builder().key(key).value("from CI").build().unwrap();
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
