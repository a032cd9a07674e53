//! Accounts with quotas, other tenants and settings of their own. Instances never boot.

use serde_json::json;

use super::Site;
use super::account_only::{BUILT, UP};
use crate::cloud::text;

#[test]
#[ignore = "slow"]
fn two_default_clusters_fit_a_new_account_and_one_that_does_not_is_refused_before_anything_is_made() {
    let site = Site::new();
    site.describe(json!({}), json!({}));
    let preview = site.careen_command("up -f cluster.yaml --dry-run").output().unwrap();
    let bill = "1 t3.large instance, 60 GiB of gp3, 1 NAT gateway, 1 Network Load Balancer, 4 public IPv4 addresses";
    assert!(String::from_utf8_lossy(&preview.stderr).contains(bill), "{preview:?}");
    site.fails(UP, BUILT);
    site.fails("up second -f cluster.yaml --timeout 1s", BUILT);
    assert_eq!((site.inventory()["NatGateways"].len(), site.plan().as_str()), (2, ""));
    let table = site.part("ec2:DescribeRouteTables", "RouteTables", "route-table-3");
    assert!(table["Routes"].to_string().contains("nat-"), "{table}");

    site.account.call("ec2:AllocateAddress", json!({}));
    site.describe(json!({"controlPlane": {"count": 3}}), json!({}));
    site.account.take_calls();
    for command in ["up third -f cluster.yaml --dry-run", "up third -f cluster.yaml"] {
        site.fails(command, &["needs 3 Elastic IPs", "has 2 of its 5 left"]);
    }
    assert_eq!(site.changing_calls(), [""; 0]);
    assert!(!site.path("home/clusters/third/cluster.json").exists());
}

#[test]
fn another_controller_s_rules_stay_and_down_takes_guard_duty_s_pair_and_never_leaves_a_nat_gateway() {
    let site = Site::new();
    let (account, before) = (&site.account, site.inventory());
    account.note("guard_duty", true.into());
    site.describe(json!({}), json!({"zones": ["us-east-1a"]}));
    site.fails(UP, BUILT);
    assert_eq!(site.list("ec2:DescribeVpcEndpoints", "VpcEndpoints").len(), 1);

    let firewall = site.part("ec2:DescribeSecurityGroups", "SecurityGroups", "node-security-group");
    let source = json!([{"CidrIp": "10.0.0.0/16", "Description": "elbv2.k8s.aws/targetGroupBinding=shared"}]);
    let rule = json!([{"IpProtocol": "tcp", "FromPort": 80, "ToPort": 80, "IpRanges": source}]);
    account.call("ec2:AuthorizeSecurityGroupIngress", json!({"GroupId": firewall["GroupId"], "IpPermissions": rule}));
    assert_eq!(site.plan(), "");

    let subnet = site.part("ec2:DescribeSubnets", "Subnets", "subnet-1")["SubnetId"].take();
    let mut made = account.call("ec2:CreateNetworkInterface", json!({"SubnetId": subnet}));
    let stranger = made["NetworkInterface"]["NetworkInterfaceId"].take();
    site.fails("down aws-test --yes", &["resources are left", &text(&stranger)]);
    let left = site.inventory();
    assert_eq!([&left["NatGateways"], &left["Addresses"]], [&before["NatGateways"], &before["Addresses"]]);
    account.call("ec2:DeleteNetworkInterface", json!({"NetworkInterfaceId": stranger}));
    site.careen("down aws-test --yes");
    assert_eq!(site.inventory(), before);
}
