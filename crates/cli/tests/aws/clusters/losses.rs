//! What a cluster gives away by default, and what `down` takes. Its instances never boot.

use serde_json::{Value, json};

use super::Site;
use super::account_only::{BUILT, UP};
use crate::cloud::{items, text};
use crate::support::succeeds;

#[test]
fn a_cluster_is_closed_by_default_and_down_asks_finds_it_from_elsewhere_and_keeps_data() {
    let site = Site::new();
    let (account, mut before) = (&site.account, site.inventory());
    let key = json!({"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": "own"});
    let encryption = json!({"Rules": [{"ApplyServerSideEncryptionByDefault": key}]});
    account.call(
        "s3:PutBucketEncryption",
        json!({"Bucket": site.bucket(), "ServerSideEncryptionConfiguration": encryption}),
    );
    let describe =
        |api: Value| site.describe(json!({"workers": [{"count": 1}]}), json!({"zones": ["us-east-1a"], "api": api}));
    describe(Value::Null);
    site.fails(UP, &["api: {allowFrom: [", "api: {internal: true}"]);
    assert_eq!(site.inventory(), before);
    describe(json!({}));
    site.fails(UP, BUILT);
    // It keeps the clients that it has, and the build of careen that its instances have.
    describe(Value::Null);
    let other = site.path("other-build");
    std::fs::write(&other, [std::fs::read(env!("CARGO_BIN_EXE_careen")).unwrap(), vec![0]].concat()).unwrap();
    std::fs::set_permissions(&other, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let plan = |flags: &[&str]| {
        succeeds(site.command(&other).args(["up", "-f", "cluster.yaml", "--dry-run"]).args(flags), b"")
    };
    assert_eq!(plan(&[]), "");
    assert_eq!(plan(&["--update-careen"]).matches("drain and replace").count(), 2);

    let keys = json!({"Bucket": site.bucket(), "Key": "clusters/aws-test/secrets/keys.tar"});
    assert_eq!(account.call("s3:HeadObject", keys)["ServerSideEncryption"], "aws:kms");
    let firewall = site.part("ec2:DescribeSecurityGroups", "SecurityGroups", "control-plane-security-group");
    let opens_etcd = |rule: &&Value| {
        rule["IpProtocol"] == "-1"
            || (rule["IpProtocol"] == "tcp"
                && rule["FromPort"].as_i64() <= Some(2380)
                && rule["ToPort"].as_i64() >= Some(2379))
    };
    let sources = items(&firewall["IpPermissions"]).filter(opens_etcd).flat_map(|rule| {
        items(&rule["IpRanges"])
            .map(|it| &it["CidrIp"])
            .chain(items(&rule["UserIdGroupPairs"]).map(|it| &it["GroupId"]))
    });
    assert_eq!(Vec::from_iter(sources), [&firewall["GroupId"]]);

    let volume = site.claim_s_volume();
    let copied = json!([{"ResourceType": "snapshot", "Tags": volume["Tags"]}]);
    let snapshot =
        account.call("ec2:CreateSnapshot", json!({"VolumeId": volume["VolumeId"], "TagSpecifications": copied}));
    let whole = site.inventory();
    site.fails("down aws-test", &["--yes", "(etcd-volume-1)"]);
    std::fs::write(site.path("home/clusters/aws-test/cluster.json"), "{").unwrap();
    site.fails("down aws-test --yes", &["is damaged", "down -f FILE"]);
    assert_eq!(site.inventory(), whole);

    let mut elsewhere = site.careen_command("down -f cluster.yaml --yes");
    let output = elsewhere.env("CAREEN_HOME", site.path("another-machine")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let kept = said.split_once("these are kept").unwrap_or_default().1;
    let ids = [&volume["VolumeId"], &snapshot["SnapshotId"]];
    assert!(output.status.success() && ids.iter().all(|id| kept.contains(&text(id))), "{said}");
    before.get_mut("Volumes").unwrap().push(ids[0].to_string());
    assert_eq!(site.inventory(), before);
    account.call("ec2:DescribeSnapshots", json!({"SnapshotIds": [ids[1]]}));
    site.careen("down -f cluster.yaml");
    assert_eq!(site.careen("list -o json").trim(), "[]");
}
