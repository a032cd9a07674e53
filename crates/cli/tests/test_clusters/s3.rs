//! Logs in S3, against moto.

use careen_aws_sdk::AwsResult;
use serde_json::json;

use crate::rig::Account;
use crate::servers::Background;
use crate::site::{Site, job};

#[test]
fn a_job_s_log_and_its_cluster_s_dump_go_to_s3() {
    let (account, runtime) = (Account::new(), tokio::runtime::Runtime::new().unwrap());
    let s3 = account.aws().s3();
    runtime.block_on(s3.create_bucket().bucket("logs").send()).aws().unwrap();
    let site = Site::logging_to("s3", Some("s3://logs/ci"));
    let _operator = Background::start(account.configure(&mut site.operator_command(false)));
    site.create("TestCluster", "one", json!({"template": "cluster-api", "job": job("exit 0")}));
    let status = site.until_cleaned_up("one");
    let read = async |field: &str| {
        let key =
            status[field].as_str().unwrap().strip_prefix("s3://logs/").filter(|key| key.starts_with("ci/s3/one/"));
        s3.get_object()
            .bucket("logs")
            .key(key.unwrap())
            .send()
            .await
            .aws()
            .unwrap()
            .body
            .collect()
            .await
            .unwrap()
            .to_vec()
    };
    assert!(runtime.block_on(read("jobLog")).starts_with(b"output of one-"));
    assert!(runtime.block_on(read("dump")).starts_with(&[0x1f, 0x8b]));
}
